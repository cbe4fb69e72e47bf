"""How soon a server looks at a repository again."""

import subprocess
import sys
import time

import pytest

from gclane.scheduling.catalogue import Catalogue
from gclane.scheduling.updates import CHEAP_LOOK, Updates
from gclane.settings import Settings
from tests.support.repos import GIT


def use_cpu():
    until = time.thread_time() + 2 * CHEAP_LOOK
    while time.thread_time() < until:
        pass


def have_a_child_use_cpu():
    script = f"import time\nwhile time.process_time() < {2 * CHEAP_LOOK}: pass"
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.parametrize(("meanwhile", "rests"), [(use_cpu, True), (have_a_child_use_cpu, False)])
def test_only_a_look_that_itself_cost_much_is_followed_by_a_rest(site, meanwhile, rests):
    site.repo()
    settings = Settings(root=str(site.root), git=GIT)
    updates = Updates(settings, catalogue := Catalogue(settings), lambda: None)
    catalogue.scan()
    catalogue.on_refresh = lambda name: meanwhile()
    updates._look_at("alice/app.git")
    assert ("alice/app.git" in updates._resting) == rests
