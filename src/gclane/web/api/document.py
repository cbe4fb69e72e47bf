"""The OpenAPI document. FastAPI describes the requests, and the answers are added here in one pass."""

from collections.abc import Mapping
from typing import Any

from fastapi import FastAPI
from fastapi.openapi.utils import get_openapi
from pydantic import TypeAdapter

from gclane.web.problems import MEDIA_TYPE, Problem

REFUSALS: dict[int | str, dict[str, Any]] = {"default": {"description": "A refusal"}}


def openapi_document(app: FastAPI, answers: Mapping[str, Any]) -> dict[str, Any]:
    """`answers` gives the type that each operation answers with."""
    document = get_openapi(title=app.title, version=app.version, routes=app.routes)
    together: Any = tuple[(Problem, *answers.values())]  # type: ignore[misc]
    described = TypeAdapter(together).json_schema(
        mode="serialization", ref_template="#/components/schemas/{model}"
    )
    document["components"]["schemas"] |= described["$defs"]
    problem, *schemas = described["prefixItems"]
    schema_of = dict(zip(answers, schemas, strict=True))
    for path in document["paths"].values():
        for operation in path.values():
            for status, response in operation["responses"].items():
                if status == "default":
                    response["content"] = {MEDIA_TYPE: {"schema": problem}}
                elif schema := schema_of.get(operation["operationId"]):
                    response["content"] = {"application/json": {"schema": schema}}
    return document
