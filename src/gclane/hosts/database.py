"""HostDatabase: keeping what a host stores about its repositories in step with a job's changes."""

from gclane.errors import Note
from gclane.repo.repository import Repository


class HostDatabase:
    """That of a host which stores nothing."""

    def make_ref(self, repo: Repository, ref: str, id: str) -> None:
        """Have the host make a ref, if it must know of it. The caller makes any that is still missing."""

    def sizes_changed(self) -> Note | None:
        """Have the host measure again, soon. The note says why it will not."""
        return None

    def close(self) -> None:
        """Do now what was put off."""
