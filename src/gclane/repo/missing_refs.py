"""Missing refs are no permission to delete: when a loss keeps all of a repository's objects, and until when.

That is so once it has lost all its refs, or HEAD's branch together with most of its commits. It ends when
refs reach most of those commits again, or when an admin accepts the loss. The same goes for refs that
damage has taken or a repair has set back, until all their old tips are reached.
"""

import os
import time
from collections.abc import Iterable, Sequence

from gclane.git.command import NO_GRAPH
from gclane.repo.limbo import readable
from gclane.repo.losses import Guard, Loss
from gclane.repo.packindex import PackIndex
from gclane.repo.packs import Loose, id_lines
from gclane.repo.ref_list import Refs
from gclane.repo.refs import absent, head_leads_somewhere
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
    has_head = bool(refs) and head_leads_somewhere(repo)
    guard = guard._replace(excuses_head=guard.excuses_head and not has_head)
    if event and deleted and not has_head and (not refs or are_most_of_history(repo, deleted)):
        events = (*guard.events, event)
        commits = _count_unreached(repo, _deleted_tips(losses, events))
        return guard._replace(since=guard.since or time.time(), events=events, commits=commits)
    if tips := {f"{id}\n".encode() for id in guard.awaited}:
        if absent(repo.git, tips) or _count_unreached(repo, tips):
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


def are_most_of_history(repo: Repository, tips: set[bytes]) -> bool:
    """Whether more commits are reached by these tips alone than by all refs."""
    lost = _count_unreached(repo, tips)
    return lost > 0 and lost > _count(repo, "--all", f"--max-count={lost}")


def _count_unreached(repo: Repository, tips: set[bytes]) -> int:
    """The commits that these tips lead to and no ref does. If Git cannot tell, one for each tip."""
    return _count(repo, "--stdin", "--not", "--all", stdin=tips, default=len(tips)) if tips else 0


def _count(repo: Repository, *revisions: str, stdin: set[bytes] | None = None, default: int = 0) -> int:
    walk = repo.git.attempt(
        "rev-list", "--count", "--ignore-missing", *revisions, "--", stdin=stdin or (), idle=False
    )
    return int(walk.stdout.read()) if walk.status == 0 else default


def _deleted_tips(losses: Sequence[Loss], events: Sequence[int]) -> set[bytes]:
    return {f"{loss.commit}\n".encode() for loss in losses if loss.deleted and loss.event in events}


def _are_most_unreachable(repo: Repository) -> bool:
    """Of all its commits, those in limbo included."""
    if os.path.islink(repo.objects):  # they may be another's, and none of them expires anyway
        return False
    commits = all_commits(repo)
    with readable(repo) as env:
        reached = set(repo.git("rev-list", "--all", "--", config=NO_GRAPH, env=env))
    return len(commits - reached) > len(reached)


def all_commits(repo: Repository) -> set[bytes]:
    """Its own, reachable or not, and those in limbo."""
    survey, length = repo.survey(), repo.config.id_length
    stems = [pack.stem for pack in survey.packs] + [pack.stem for pack in survey.limbo if pack.has_index]
    ids = id_lines([Loose(repo), *(PackIndex(stem, length) for stem in stems)])
    with readable(repo) as env:
        kinds = repo.git(
            "cat-file", "--buffer", "--batch-check=%(objecttype) %(objectname)", stdin=ids, env=env
        )
    return {line.removeprefix(b"commit ") for line in kinds if line.startswith(b"commit ")}


def nameless_tips(repo: Repository, losses: Sequence[Loss]) -> list[str]:
    """The tips of the commits that no ref, reflog or recorded loss accounts for."""
    commits = all_commits(repo)
    revisions = [*commits, *(f"^{loss.commit}\n".encode() for loss in losses)]
    options = ("--parents", "--ignore-missing", "--stdin", "--not", "--all", "--reflog", "--")
    with readable(repo) as env:
        walk = repo.git.attempt("rev-list", *options, stdin=revisions, env=env, config=NO_GRAPH)
    families = [line.decode().split() for line in (commits if walk.status else walk.stdout)]
    parents = {parent for family in families for parent in family[1:]}
    return [family[0] for family in families if family[0] not in parents]


def awaiting(guard: Guard, tips: Iterable[str]) -> Guard:
    """The guard that keeps all objects until refs reach these tips too."""
    awaited = tuple(dict.fromkeys((*guard.awaited, *tips)))[:MOST_AWAITED]
    return guard._replace(since=guard.since or time.time(), awaited=awaited) if awaited else guard
