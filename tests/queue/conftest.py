import uuid

import pytest

from tests.queue.rig import Gate, Rig
from tests.support.postgres import postgres as postgres


def open_rig(request, store, kind="bake"):
    if store == "postgres":
        return Rig(request.getfixturevalue("postgres").url(), uuid.uuid4().hex, kind)
    return Rig(request.getfixturevalue("tmp_path") / "state.db" if store == "sqlite" else None, "", kind)


@pytest.fixture(params=["sqlite", "postgres"])
def rig(request):
    """A durable line."""
    with open_rig(request, request.param) as opened:
        yield opened


@pytest.fixture(
    params=[f"{store}-{kind}" for store in ("memory", "sqlite", "postgres") for kind in ("gc", "bake")]
)
def any_rig(request):
    """GcQueue, and JobQueue with a third kind, on every store."""
    with open_rig(request, *request.param.split("-")) as opened:
        yield opened


@pytest.fixture
def gate():
    return Gate()
