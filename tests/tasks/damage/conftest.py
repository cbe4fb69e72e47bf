"""Checks and repairs in this process, on repositories of every format."""

import pytest

from gclane import Context, ErrorCode, JobFailure
from gclane.hosts.opening import open_repository
from gclane.maintenance.integrity.examine import examine
from gclane.repo.objects.sources import open_source
from gclane.repo.record.health import read_health
from gclane.settings import Settings
from gclane.tasks.repair.family import FamilyRepair
from gclane.tasks.repair.lfs import LfsRepair
from tests.support import repos


class Tools:
    def __init__(self, site):
        self.site, self.git = site, repos.GIT

    @property
    def policy(self):
        return Settings(root=str(self.site.root), git=self.git)

    def check(self, repo, **options):
        with open_repository(str(repo), self.policy, maybe_damaged=True) as opened:
            return examine(opened, **options)

    def codes(self, repo, **options):
        return [damage.code for damage in self.check(repo, **options).damage]

    def repair(self, repo, source=None, **options):
        family = FamilyRepair(
            self.policy, Context(), source and open_source(str(source)), LfsRepair([], None)
        )
        return family.repair(str(repo), **options)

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
    tools.git = repos.use_new_git(monkeypatch)
