import gc
import shutil
import signal
import tempfile
from pathlib import Path

import pytest

from tests.support.forking import leave_priority_alone
from tests.support.servers import Site

# A shell ignores SIGINT in what it starts in the background, and the commands under test would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture
def home():
    """A scratch folder that other users can enter, which pytest's own does not allow."""
    folder = Path(tempfile.mkdtemp(prefix="gclane-test-")).resolve()
    folder.chmod(0o755)
    yield folder
    shutil.rmtree(folder, ignore_errors=True)


@pytest.fixture
def site(home):
    site = Site(home)
    yield site
    site.close()


@pytest.fixture(autouse=True)
def priority(request, monkeypatch):
    if not request.node.get_closest_marker("idle_priority"):
        leave_priority_alone(monkeypatch.setattr)


def pytest_collection_finish():
    gc.freeze()  # or every collection of garbage would go through all that has been imported
