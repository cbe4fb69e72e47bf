"""Missing refs are no permission to delete: when a loss keeps all of a repository's objects, and until when.

That is so once it has lost all its refs, or HEAD's branch together with most of its commits. It ends when
refs reach most of those commits again, or when an admin accepts the loss. The same goes for refs that
damage has taken or a repair has set back, until all their old tips are reached.
"""

import os
import time
from collections.abc import Iterable, Sequence

from gclane.git import queries
from gclane.git.formats.ids import ObjectId
from gclane.git.formats.refs import Refs
from gclane.git.queries import BEYOND_REFS
from gclane.repo.objects.limbo import readable
from gclane.repo.objects.sets import ObjectSet
from gclane.repo.record.losses import Guard, Loss
from gclane.repo.refs.roots import head_leads_somewhere
from gclane.repo.repository import Repository

# So that the guard's file, which every survey reads, stays small. Any one of them keeps all objects.
MOST_AWAITED = 1000


def updated_guard(
    repo: Repository, guard: Guard, refs: Refs, losses: Sequence[Loss], event: int | None, *, thorough: bool
) -> Guard:
    """The guard after a look. `event` is the one that the look has found, if any.

    Only a `thorough` look reads the objects, which shows a loss that the record does not know of.
    """
    deleted = _deleted_tips(losses, [event] if event else [])
    if not (deleted or thorough or guard.since or guard.excuses_head):
        return guard
    has_head = bool(refs) and head_leads_somewhere(repo, refs)
    guard = guard._replace(excuses_head=guard.excuses_head and not has_head)
    if event and deleted and not has_head and (not refs or are_most_of_history(repo, deleted)):
        events = (*guard.events, event)
        commits = _count_unreached(repo, _deleted_tips(losses, events))
        return guard._replace(since=guard.since or time.time(), events=events, commits=commits)
    if tips := set(guard.awaited):
        if queries.absent(repo.git, tips) or _count_unreached(repo, tips):
            return guard
        guard = guard._replace(awaited=(), since=guard.since if guard.events else 0)
    if (lost := _count_unreached(repo, _deleted_tips(losses, guard.events))) and 2 * lost >= guard.commits:
        return guard
    if guard.since and not guard.events:  # what it lost is not known, so most commits must be back
        is_missing = not thorough or _are_most_unreachable(repo)
    else:
        may_be_missing = (thorough or guard.since) and not (has_head or guard.excuses_head)
        is_missing = bool(may_be_missing) and _are_most_unreachable(repo)
    return guard._replace(since=(guard.since or time.time()) if is_missing else 0, events=(), commits=0)


def are_most_of_history(repo: Repository, tips: set[ObjectId]) -> bool:
    """Whether more commits are reached by these tips alone than by all refs."""
    lost = _count_unreached(repo, tips)
    return lost > 0 and lost > (queries.count_commits(repo.git.urgent(), "--all", f"--max-count={lost}") or 0)


def _count_unreached(repo: Repository, tips: set[ObjectId]) -> int:
    """The commits that these tips lead to and no ref does. If Git cannot tell, one for each tip."""
    count = queries.count_commits(repo.git.urgent(), *BEYOND_REFS, tips=tips) if tips else 0
    return len(tips) if count is None else count


def _deleted_tips(losses: Sequence[Loss], events: Sequence[int]) -> set[ObjectId]:
    """The last tips of the refs that were deleted in these events."""
    return {loss.commit for loss in losses if loss.deleted and loss.event in events}


def _are_most_unreachable(repo: Repository) -> bool:
    """Whether no ref reaches most of its commits, those in limbo included."""
    if os.path.islink(repo.objects):  # they may be another's, and none of them expires anyway
        return False
    commits = all_commits(repo)
    with readable(repo) as git:
        reached = set(queries.commits(git, "--all").required())
    return len(commits - reached) > len(reached)


def all_commits(repo: Repository) -> set[ObjectId]:
    """Its own commits, reachable or not, and those in limbo."""
    with readable(repo) as git:
        return set(queries.of_type(git, ObjectSet.own(repo), "commit"))


def nameless_tips(repo: Repository, losses: Sequence[Loss]) -> list[ObjectId]:
    """The tips of the commits that no ref, reflog or recorded loss accounts for. In doubt, all commits."""
    commits = all_commits(repo)
    tips = [*commits, *queries.excluding(loss.commit for loss in losses)]
    with readable(repo) as git:
        walk = queries.commits_with_parents(git, *BEYOND_REFS, "--reflog", tips=tips)
    return queries.childless(walk.rows()) if walk.is_complete else list(commits)


def awaiting(guard: Guard, tips: Iterable[str]) -> Guard:
    """The guard that keeps all objects until refs reach these tips too."""
    awaited = tuple(dict.fromkeys((*guard.awaited, *tips)))[:MOST_AWAITED]
    return guard._replace(since=guard.since or time.time(), awaited=awaited) if awaited else guard
