"""Finding the objects that a repository lacks: in its old files, the backup, the box and a given source."""

from collections.abc import Sequence

from gclane.git import queries
from gclane.git.formats.ids import ObjectId
from gclane.git.owner import as_root
from gclane.maintenance.backup.source import sources_for
from gclane.maintenance.integrity.fsck import Fsck, run_fsck
from gclane.maintenance.integrity.lost_work import lacking_in_lost_work
from gclane.repo.objects.sources import Clone, Limbo, Preserved, Source, take
from gclane.repo.record.losses import read_losses
from gclane.repo.repository import Repository, as_failure
from gclane.repo.retention.missing_refs import nameless_tips
from gclane.repo.root.walk import readable_repositories
from gclane.util.errors import ErrorCode, JobFailure
from gclane.util.fs import is_within


class Finder:
    """Fetches missing objects from one source after another, and counts them."""

    def __init__(self, given: Source | None, backup_dir: str | None) -> None:
        self._given, self._backup_dir = given, backup_dir
        self.found = 0  # objects, in all repositories

    def find_tips(self, repo: Repository, wanted: set[ObjectId]) -> None:
        """Fetch the objects of refs that are to be restored."""
        if not wanted:
            return
        for source in self._sources(repo):
            if wanted and self._take(repo, source, wanted):
                wanted = queries.absent(repo.git, wanted)

    def find_missing(self, repo: Repository) -> Fsck:
        """Fetch what the refs lack, and return what they still do."""
        lacking = run_fsck(repo, "--connectivity-only")
        before = -1
        # An object that is found may lead to others that are missing, so it goes round until none comes.
        while lacking.wanted and before != self.found:
            repo.begin("find-objects")
            before = self.found
            for source in self._sources(repo):
                while lacking.wanted and self._take(repo, source, lacking.wanted):
                    repo.note("found", f"missing objects were taken from {source.label}")
                    lacking = run_fsck(repo, "--connectivity-only")
        return lacking

    def find_lost_work(self, repo: Repository) -> None:
        """Fetch what its lost branches lack, and then what its nameless commits do."""
        self._find_lost_work(repo, (), neighbours=True)
        # Anyone who may push can leave a nameless commit that names another account's objects.
        self._find_lost_work(repo, nameless_tips(repo, read_losses(repo.git_dir)[1]), neighbours=False)

    def _find_lost_work(self, repo: Repository, nameless: Sequence[ObjectId], *, neighbours: bool) -> None:
        if wanted := lacking_in_lost_work(repo, nameless):
            with repo.locked():
                for source in self._sources(repo, neighbours=neighbours):
                    while wanted and self._take(repo, source, wanted):
                        repo.note("found", f"objects of lost work were taken from {source.label}")
                        wanted = lacking_in_lost_work(repo, nameless)

    def _take(self, repo: Repository, source: Source, wanted: set[ObjectId]) -> bool:
        """Fetch the wanted objects from one source. Returns whether any came.

        A fault on this side is raised, so that nothing is given up for it.
        """
        try:
            count = take(repo, source, wanted)
        except (JobFailure, OSError) as error:
            repo.check()
            is_ours = isinstance(error, OSError) and is_within(str(error.filename), repo.git_dir)
            if is_ours or as_failure(error).code is ErrorCode.NO_SPACE:
                raise
            if source is self._given:
                repo.note(
                    "bad-source", f"{source.label} could not be read ({as_failure(error).cause.rstrip('.')})"
                )
            return False
        self.found += count
        return count > 0

    def _sources(self, repo: Repository, *, neighbours: bool = True) -> list[Source]:
        """The places to look for objects, from the nearest to the furthest."""
        sources: list[Source] = [Limbo(), Preserved()]
        if neighbours:
            sources += sources_for(repo, self._backup_dir)
            with as_root():
                others = [each.git_dir for each in readable_repositories(repo.policy.root)]
            # The owner reads the notes, so they name no other repository.
            sources += (
                Clone(each, "other repositories of this box") for each in others if each != repo.git_dir
            )
        return [*sources, self._given] if self._given else sources
