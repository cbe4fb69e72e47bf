"""HostDatabase: keeping what a host stores about its repositories in step with a job's changes."""

from gclane.git.formats.refs import Refs
from gclane.repo.repository import Repository
from gclane.util.errors import Note


class HostDatabase:
    """Tells a host what a job has changed. This base class is for a host that stores nothing."""

    def make_refs(self, repo: Repository, refs: Refs) -> None:
        """Have the host make those refs that it must know of. The caller makes any that is still missing."""

    def sizes_changed(self) -> Note | None:
        """Have the host measure again, soon. The note says why it will not."""
        return None

    def close(self) -> None:
        """Do now what was put off."""
