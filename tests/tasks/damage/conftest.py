"""Checks and repairs in this process, on repositories of every format."""

import os

import pytest

from gclane import Context, ErrorCode, GcPolicy, JobFailure
from gclane.git.program import find_git
from gclane.hosts.opening import open_repository
from gclane.repo.record import read_health
from gclane.repo.sources import open_source
from gclane.tasks.check.examine import examine
from gclane.tasks.repair.task import FamilyRepair
from tests.support import repos
from tests.support.programs import lacking


class Tools:
    def __init__(self, site):
        self.site, self.git = site, repos.GIT

    @property
    def policy(self):
        return GcPolicy(root=str(self.site.root), git=self.git)

    def check(self, repo, **options):
        with open_repository(str(repo), self.policy, maybe_damaged=True) as opened:
            return examine(opened, **options)

    def codes(self, repo, **options):
        return [damage.code for damage in self.check(repo, **options).damage]

    def repair(self, repo, source=None):
        return FamilyRepair(self.policy, Context(), source and open_source(str(source))).repair(str(repo))

    def failed_repair(self, repo, source=None):
        with pytest.raises(JobFailure) as raised:
            self.repair(repo, source)
        assert raised.value.code is ErrorCode.DAMAGED and read_health(str(repo)).damage
        return str(raised.value)


@pytest.fixture
def tools(site):
    return Tools(site)


@pytest.fixture
def new_git(tools, monkeypatch):
    program, version = find_git(os.environ.get("GCLANE_TEST_NEW_GIT", repos.GIT))
    if version < (2, 51):
        lacking("Git 2.51 or newer in GCLANE_TEST_NEW_GIT")
    tools.git = program
    monkeypatch.setattr(repos, "GIT_COMMAND", [program, *repos.GIT_COMMAND[1:]])
