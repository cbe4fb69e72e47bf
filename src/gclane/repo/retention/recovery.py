"""Quick repairs that must not wait in the queue, because pushes or clones fail until they are done."""

import logging
import os

from gclane.repo import locks
from gclane.repo.objects import limbo
from gclane.repo.repository import Repository
from gclane.repo.survey import UNCHECKED
from gclane.util.errors import ErrorCode, JobFailure

log = logging.getLogger("gclane")


def recover(repo: Repository) -> None:
    """Remove a dead gc's locks, and put limbo back if a ref may need it. A running gc does both itself."""
    try:
        with locks.holding(repo.git_dir, repo.check, brief=True):
            if not os.path.isdir(repo.limbo):
                return
            # The mark is left by a gc that died between moving objects and checking.
            unchecked = os.path.exists(f"{repo.limbo}/{UNCHECKED}")
            may_be_needed = unchecked or not limbo.refs_are_whole(repo, thorough=False)
            if may_be_needed and limbo.put_back(repo, quick=True):
                log.warning("%s may need objects that had expired; they were put back from limbo", repo.name)
    except JobFailure as failure:
        if failure.code is not ErrorCode.BUSY:
            raise
