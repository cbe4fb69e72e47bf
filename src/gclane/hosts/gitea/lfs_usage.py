"""The size of Gitea's LFS store, by the repositories that may read each file."""

from collections import Counter
from collections.abc import Mapping, Set
from typing import NamedTuple

from gclane.hosts.gitea.lfs import gitea_lfs
from gclane.repo.policy import GcPolicy


class GiteaUsage(NamedTuple):
    by_readers: Mapping[frozenset[str], int] = {}  # the bytes that these repositories and no others may read
    by_repo: Mapping[str, int] = {}
    why_unknown: str | None = None  # why it is not known which repository has what
    in_limbo: int = 0

    def of(self, names: Set[str] | None) -> int:
        """What any of these repositories may read, or with None the whole store."""
        return sum(size for repos, size in self.by_readers.items() if names is None or repos & names)

    def only_of(self, names: Set[str]) -> int:
        return sum(size for repos, size in self.by_readers.items() if repos and repos <= names)


def measure_gitea(policy: GcPolicy) -> GiteaUsage:
    by_readers, by_repo = Counter[frozenset[str]](), Counter[str]()
    try:
        with gitea_lfs(policy) as gitea:
            if not gitea:
                return GiteaUsage()
            for file, repos, _ in gitea.files():
                by_readers[repos] += file.status.st_size
            why = gitea.why_unseen.message if gitea.why_unseen else gitea.why_unlisted
            in_limbo = gitea.store.bytes_in_limbo() if gitea.store else 0
    except OSError as error:
        return GiteaUsage(why_unknown=f"Gitea's LFS store cannot be read ({error.strerror}).")
    for repos, size in by_readers.items():
        by_repo.update(dict.fromkeys(repos, size))
    return GiteaUsage(by_readers, by_repo, str(why) if why else None, in_limbo)
