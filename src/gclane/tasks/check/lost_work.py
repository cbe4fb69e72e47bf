"""What a repository's lost work lacks, so that a check can say so and a repair can look for it."""

import shlex
import time
from collections.abc import Iterable

from gclane.git.command import NO_GRAPH
from gclane.hosts.forge import some_of
from gclane.repo.history import whole_tips
from gclane.repo.limbo import readable
from gclane.repo.losses import read_guard, read_losses
from gclane.repo.names import name_of
from gclane.repo.refs import absent
from gclane.repo.repository import Repository


def lacking_in_lost_work(repo: Repository, nameless: Iterable[str] = ()) -> set[bytes]:
    """The tips that are not whole, and the missing objects that they are known to lead to."""
    if not (tips := _broken_tips(repo, nameless)):
        return set()
    with readable(repo) as env:
        options = ("--objects", "--no-object-names", "--missing=print", "--stdin", "--not", "--all", "--")
        present = tips - absent(repo.git, tips, env)
        walk = repo.git.attempt("rev-list", *options, stdin=present, env=env, config=NO_GRAPH)
    return tips | {line[1:] for line in walk.stdout if line.startswith(b"?")}


def note_broken_lost_work(repo: Repository) -> None:
    """No ref needs it, so it is no damage."""
    tips = _broken_tips(repo)
    losses = (loss for loss in read_losses(repo.git_dir)[1] if f"{loss.commit}\n".encode() in tips)
    if names := sorted({name_of(loss.ref) for loss in losses}):
        remedy = f"gclane repair {shlex.quote(repo.name)} --from CLONE completes it"
        repo.note(
            "lost-work", f"lost work of {some_of(names)} lacks objects and cannot be restored; {remedy}"
        )


def _broken_tips(repo: Repository, nameless: Iterable[str] = ()) -> set[bytes]:
    """Of the lost work that should still be there. What is past its grace may have expired."""
    past_grace = time.time() - max(repo.policy.grace, repo.config.own_grace)
    tips, older = {f"{id}\n".encode() for id in (*read_guard(repo.git_dir).awaited, *nameless)}, set[bytes]()
    for loss in read_losses(repo.git_dir)[1]:
        (tips if loss.at >= past_grace else older).add(f"{loss.commit}\n".encode())
    if not (tips or older):
        return set()
    with readable(repo) as env:
        tips |= older - absent(repo.git, older, env)
        return tips.difference(whole_tips(repo, tips, env))
