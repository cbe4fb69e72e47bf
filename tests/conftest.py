import shutil
import tempfile
from pathlib import Path

import pytest

from tests.support.servers import Site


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
