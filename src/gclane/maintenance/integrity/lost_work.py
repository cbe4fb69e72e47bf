"""What a repository's lost work lacks, so that a check can say so and a repair can look for it."""

import shlex
import time
from collections.abc import Iterable

from gclane.git import queries
from gclane.git.formats.ids import ObjectId
from gclane.git.queries import BEYOND_REFS
from gclane.repo.objects.limbo import readable
from gclane.repo.record.losses import Loss, read_guard, read_losses
from gclane.repo.refs.history import whole_tips
from gclane.repo.repository import Repository
from gclane.repo.root.names import name_of
from gclane.util.text import some_of


def lacking_in_lost_work(repo: Repository, nameless: Iterable[str] = ()) -> set[ObjectId]:
    """The tips that are not whole, and the missing objects that they are known to lead to."""
    if not (tips := broken_tips(repo, read_losses(repo.git_dir)[1], nameless)):
        return set()
    with readable(repo) as git:
        walk = queries.objects(git, *BEYOND_REFS, tips=tips - queries.absent(git, tips), missing="print")
    return tips | walk.missing()


def note_broken_lost_work(repo: Repository) -> None:
    """Add a note if lost work lacks objects. No ref needs it, so it is no damage."""
    losses = read_losses(repo.git_dir)[1]
    tips = broken_tips(repo, losses)
    if names := sorted({name_of(loss.ref) for loss in losses if loss.commit in tips}):
        remedy = f"gclane repair {shlex.quote(repo.name)} --from CLONE completes it"
        repo.note(
            "lost-work", f"lost work of {some_of(names)} lacks objects and cannot be restored; {remedy}"
        )


def broken_tips(repo: Repository, losses: Iterable[Loss], nameless: Iterable[str] = ()) -> set[ObjectId]:
    """The tips of lost work that lack objects. One that is past its grace and gone has simply expired."""
    past_grace = time.time() - repo.grace
    tips = {*read_guard(repo.git_dir).awaited, *nameless}
    older: set[ObjectId] = set()
    for loss in losses:
        if loss.at >= past_grace:
            tips.add(loss.commit)
        else:
            older.add(loss.commit)
    if not (tips or older):
        return set()
    with readable(repo) as git:
        tips |= older - queries.absent(git, older)
        return tips.difference(whole_tips(repo, tips, git))
