"""A real Gitea with LFS, and a clone that pushes to it."""

import random
from contextlib import contextmanager

from tests.support.gitea import Gitea
from tests.support.lfs import ATTRIBUTES, git_lfs, lfs_id

WITH_LFS = "[server]\nLFS_START_SERVER = true\n"


@contextmanager
def serving(site, more_ini="", **options):
    """A Gitea with alice/app, and her clone of it in `site.home / "work"`."""
    with Gitea(site.home / "gitea", more_ini=WITH_LFS + more_ini, **options) as gitea:
        site.env |= gitea.settings
        gitea.create_user("alice"), gitea.create_repo("alice", "app", auto_init=True)
        gitea.remote = gitea.push_url("alice", "app")
        git_lfs(site.home, "clone", "-q", gitea.remote, "work")
        yield gitea


def push(site, gitea, branch="main", *, only_upload=False, remote="origin"):
    """A new model.bin. Its content, and its path in the store."""
    (work := site.home / "work").joinpath("model.bin").write_bytes(data := random.randbytes(200_000))
    (work / ".gitattributes").write_bytes(ATTRIBUTES)
    git_lfs(work, "add", "."), git_lfs(work, "commit", "-qm", "A model")
    git_lfs(work, "lfs", "push", "--object-id", remote, lfs_id(data))
    if not only_upload:
        git_lfs(work, "push", "-q", "--no-verify", remote, f"HEAD:refs/heads/{branch}")
    if only_upload or branch != "main":
        git_lfs(work, "reset", "-q", "--hard", "HEAD~")
    (stored,) = site.home.glob(f"gitea/**/{lfs_id(data)[4:]}")
    return data, stored
