"""Restore: put back the expired objects that are still in limbo."""

from collections.abc import Iterable
from dataclasses import dataclass

from gclane.fs import listing
from gclane.hosts.opening import open_repository
from gclane.queue.kind import Context
from gclane.repo import limbo
from gclane.repo.packindex import PackIndex
from gclane.repo.packs import id_lines
from gclane.repo.policy import GcPolicy
from gclane.repo.repository import Repository
from gclane.tasks.task import Task
from gclane.units import show_size

# Enough to find a lost branch by; git fsck lists the rest.
MOST_TIPS = 20


@dataclass(frozen=True)
class RestoreOrder:
    repo: str


@dataclass(frozen=True)
class Restored:
    bytes_restored: int
    tips: tuple[str, ...]  # commits that came back and that no other restored commit leads to, newest first


class Restore(Task[RestoreOrder, Restored]):
    name, title, order_type, report_type = "restore", "Restores", RestoreOrder, Restored
    takes_box_lock = False  # it only links files, and somebody is waiting for them

    @staticmethod
    def summary(report: Restored) -> str:
        return (
            f"restored {show_size(report.bytes_restored)}" if report.bytes_restored else "nothing to restore"
        )

    @staticmethod
    def details(report: Restored) -> list[str]:
        return [f"git branch restored-{tip[:8]} {tip}" for tip in report.tips]

    def run(self, order: RestoreOrder, context: Context) -> Restored:
        return restore(order.repo, self.settings, context)


def restore(name: str, policy: GcPolicy, context: Context | None = None) -> Restored:
    """An empty limbo is no error; a gc that is running in the repository is."""
    with open_repository(name, policy, context) as repo:
        if not listing(repo.limbo):
            return Restored(0, ())
        with repo.locked():
            stems = [pack.stem for pack in repo.survey().limbo if limbo.has_index(repo, pack.stem)]
            ids = id_lines([PackIndex(stem, repo.config.id_length) for stem in stems])
            absent = _ids_of_type(repo, ids, b"missing")
            size = limbo.put_back(repo)
        commits = _ids_of_type(repo, absent, b"commit")
        walk = repo.git.attempt("rev-list", "--no-walk", "--parents", "--stdin", stdin=commits)
        families = [line.decode().split() for line in walk.stdout]
    parents = {parent for family in families for parent in family[1:]}
    return Restored(size, tuple(family[0] for family in families if family[0] not in parents)[:MOST_TIPS])


def _ids_of_type(repo: Repository, ids: Iterable[bytes], wanted: bytes) -> list[bytes]:
    answers = repo.git("cat-file", "--buffer", "--batch-check=%(objectname) %(objecttype)", stdin=ids)
    return [id + b"\n" for id, kind in map(bytes.split, answers) if kind == wanted]
