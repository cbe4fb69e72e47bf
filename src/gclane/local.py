"""Asking a server on this box through its Unix socket. It loads little, so commands start fast."""

import json
import socket
from collections.abc import Mapping, Sequence
from contextlib import closing
from http.client import HTTPConnection, HTTPException
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import urlencode

from gclane.state import short_path
from gclane.util import errors

# The slowest answers, a scan of the root or a purge's preview, read the disk for minutes.
ANSWER_SECONDS = 600
BAD_NAME = "A name is too long or not valid Unicode; gclane repos lists them."
_REFUSALS = {refusal.status: refusal for refusal in errors.Refused.__subclasses__()}


class Overview(NamedTuple):
    """What `gclane status` shows. The rows are ready to print."""

    running: int
    queued: int
    paused: bool
    jobs: Sequence[Sequence[str]]
    has_more_jobs: bool
    lanes: Sequence[Sequence[str]]
    alerts: Sequence[Sequence[str]]  # each a code and a message
    has_backup: bool


def ask(address: Path, method: str, path: str, query: Mapping[str, object] = {}, body: object = None) -> Any:
    """The JSON answer to a request. Raises `Refused` if there is none, or if it is a refusal."""
    try:
        target = f"/v1/{path}?{urlencode(query)}"
        content = None if body is None else json.dumps(body, ensure_ascii=False).encode()
    except UnicodeError:
        raise errors.Refused(BAD_NAME) from None
    try:
        with closing(HTTPConnection("localhost")) as connection, short_path(address) as name:
            connection.sock = socket.socket(socket.AF_UNIX)
            connection.sock.settimeout(ANSWER_SECONDS)
            connection.sock.connect(name)
            connection.request(method, target, content, {"Content-Type": "application/json"})
            answer = connection.getresponse()
            return read_answer(answer.status, answer.read())
    except (OSError, HTTPException) as error:
        raise no_answer(error) from None


def no_answer(error: Exception) -> errors.Unavailable:
    return errors.Unavailable(f"The server did not answer ({error}). Queued jobs are kept.")


def read_answer(status: int, content: bytes) -> Any:
    try:
        body = json.loads(content)
    except ValueError:
        raise errors.Unavailable(f"The answer ({status}) is not gclane's. Check the URL.") from None
    if not 200 <= status < 300:
        raise _REFUSALS.get(status, errors.Refused)(
            body.get("detail", f"Error {status}."), code=body.get("code")
        )
    return body
