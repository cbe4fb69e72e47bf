"""Quick repairs that must not wait in the queue, because pushes or clones fail until they are done."""

import os

from gclane.errors import ErrorCode, JobFailure
from gclane.maintenance import limbo, locks
from gclane.maintenance.order import GcOrder, GcPolicy
from gclane.maintenance.survey import UNCHECKED
from gclane.maintenance.work import working_on


def recover(name: str, policy: GcPolicy) -> bool:
    """Remove a dead gc's locks, and put limbo back if a ref may need it. Whether that was so.

    A repository in which a gc is at work is left to that gc.
    """
    try:
        with working_on(GcOrder(name), policy) as work, locks.holding(work.git_dir, work.check, brief=True):
            if not os.path.isdir(work.limbo):
                return False
            # The mark is left by a gc that died between moving objects and checking.
            unchecked = os.path.exists(f"{work.limbo}/{UNCHECKED}")
            needed = unchecked or not limbo.refs_are_whole(work, thorough=False)
            return needed and limbo.put_back(work, quick=True) > 0
    except JobFailure as failure:
        if failure.code is not ErrorCode.BUSY:
            raise
        return False
