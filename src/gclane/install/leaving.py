"""Taking all of gclane's own files out of a repository, with no object lost."""

import os
import shutil
from pathlib import Path

from gclane.git.owner import as_root
from gclane.hosts.gitea.lfs import gitea_lfs
from gclane.hosts.opening import open_repository
from gclane.maintenance.lfs import stores_of_box
from gclane.repo.debris import STAGED
from gclane.repo.locks import left_by_dead_gc
from gclane.repo.objects import limbo
from gclane.repo.objects.packs import remove_staged
from gclane.repo.policy import GcPolicy
from gclane.repo.record.files import RECORD
from gclane.repo.root.names import Repo, path_of
from gclane.repo.survey import EXPIRED, GARBAGE_MEASURED, LIMBO, LOCKS_LEFT
from gclane.util.fs import remove

_OUR_FILES = (RECORD, LIMBO, GARBAGE_MEASURED, EXPIRED, LOCKS_LEFT)


def has_our_files(git_dir: str) -> bool:
    staged = any(Path(git_dir, "objects/pack").glob(STAGED + "*"))
    return (
        staged or left_by_dead_gc(git_dir) or any(os.path.lexists(f"{git_dir}/{name}") for name in _OUR_FILES)
    )


def leave(found: Repo, policy: GcPolicy, kept_in: Path) -> bool:
    """Put limbo back and remove the rest. True if damaged files were moved to `kept_in`."""
    with open_repository(found.name, policy, maybe_damaged=True) as repo, repo.locked():
        remove_staged(repo)
        if os.path.isdir(repo.limbo):
            _ = repo.config
            limbo.put_back(repo)
        # What is still in limbo is a pack that Git cannot index.
        folders = (repo.limbo, f"{repo.git_dir}/{RECORD}/damaged")
        damaged = [
            folder for folder in folders if os.path.isdir(folder) and os.path.realpath(folder) == folder
        ]
        with as_root():
            for folder in damaged:
                target = kept_in / path_of(found.name) / os.path.basename(folder)
                shutil.copytree(folder, target, symlinks=True, dirs_exist_ok=True)
                os.sync()
        for name in _OUR_FILES:
            remove(f"{repo.git_dir}/{name}")
    return bool(damaged)


def put_lfs_files_back(repos: list[Repo], policy: GcPolicy) -> None:
    """Return all pruned LFS files from limbo, since nothing would bring one back later."""
    with gitea_lfs(policy) as gitea:
        for store in stores_of_box(repos, gitea):
            with store.as_owner():
                for file in store.files_in_limbo():
                    store.bring_back(file.id)
