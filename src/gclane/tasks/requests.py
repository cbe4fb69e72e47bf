"""The request for a job: its order's fields, checked, and a few that only say how to queue it."""

from collections.abc import Mapping, Sequence
from dataclasses import MISSING, fields
from typing import Annotated, Any, get_type_hints

from pydantic import BaseModel, ConfigDict, Field, ValidationError, create_model

from gclane.repo.root.names import LONGEST_NAME
from gclane.util.errors import Refused

Name = Annotated[str, Field(min_length=1, max_length=LONGEST_NAME)]


class Body(BaseModel):
    """The fields of a request."""

    model_config = ConfigDict(extra="forbid", strict=True)


class RepoRequest(Body):
    repo: Name


# How a request gives the types that an order stores.
_ACCEPTED: dict[object, object] = {str: Name, str | None: Name | None, tuple[str, ...]: list[Name]}


def request_model(name: str, order_type: type, more: Mapping[str, tuple[object, Any]]) -> type[Body]:
    """A model with the fields of an order's dataclass, and `more`, each a type and an `option`."""
    types = get_type_hints(order_type)
    given = (each for each in fields(order_type) if not each.metadata.get("derived"))
    declared = {each.name: (types[each.name], each) for each in given} | dict(more)
    definitions: dict[str, Any] = {}
    for key, (own_type, each) in declared.items():
        accepted = each.metadata.get("accepts") or _ACCEPTED.get(own_type, own_type)
        default = ... if each.default is MISSING else each.default
        definitions[key] = accepted, Field(default, description=each.metadata.get("description"))
    return create_model(name, __base__=Body, **definitions)


def validated(model: type[Body], values: Mapping[str, object]) -> Body:
    """Check a command's request as the API checks a body. Raises `Refused`."""
    try:
        return model.model_validate({key: value for key, value in values.items() if value is not None})
    except ValidationError as error:
        raise Refused(f"{describe_faults(error.errors())}.", code="malformed") from None


def describe_faults(faults: Sequence[Any]) -> str:
    """The first five of pydantic's errors, in a line."""
    return "; ".join(f"{'.'.join(map(str, fault['loc']))[:80]}: {fault['msg']}" for fault in faults[:5])
