"""What a repository's lost work lacks, so that a repair can make it restorable again."""

from gclane.git.command import NO_GRAPH
from gclane.repo.history import whole_tips
from gclane.repo.limbo import readable
from gclane.repo.losses import read_guard, read_losses
from gclane.repo.refs import absent
from gclane.repo.repository import Repository


def lacking_in_lost_work(repo: Repository) -> set[bytes]:
    """The tips that are not whole, and the missing objects that they are known to lead to."""
    lost = {f"{loss.commit}\n".encode() for loss in read_losses(repo.git_dir)[1]}
    tips = {f"{id}\n".encode() for id in read_guard(repo.git_dir).given_up}
    if not (lost or tips):
        return set()
    with readable(repo) as env:
        tips |= lost - absent(repo.git, lost, env)  # one that has expired is not brought back
        if not (tips := tips.difference(whole_tips(repo, tips, env))):
            return set()
        options = ("--objects", "--no-object-names", "--missing=print", "--stdin", "--not", "--all", "--")
        present = tips - absent(repo.git, tips, env)
        walk = repo.git.attempt("rev-list", *options, stdin=present, env=env, config=NO_GRAPH)
    return tips | {line[1:] for line in walk.stdout if line.startswith(b"?")}
