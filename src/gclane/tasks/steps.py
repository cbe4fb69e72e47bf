"""What each step of a job does, for people. Reports and the API keep the steps' names."""

_DOING = {
    # Of a gc.
    "inspect": "looking at its files",
    "check-fork": "checking that the new fork is complete",
    "clear-debris": "removing what interrupted Git commands left behind",
    "check-limbo": "checking that no branch needs expired objects",
    "empty-limbo": "deleting expired objects for good",
    "unlink-copies": "removing loose copies of packed objects",
    "drop-spare-packs": "removing packs that repeat others",
    "expire-reflogs": "removing old reflog entries",
    "measure-garbage": "searching for unreachable objects",
    "expire-in-place": "taking out expired objects",
    "repack-full": "repacking everything",
    "expire-cruft": "moving expired objects to limbo",
    "pack-loose": "packing loose objects",
    "merge-packs": "merging small packs",
    "pack-refs": "packing branches and tags",
    "write-bitmap": "writing the index that speeds up clones",
    "write-commit-graph": "writing the index that speeds up history",
    "update-server-info": "updating the lists for plain HTTP clients",
    # Of a check and a repair.
    "read-files": "reading every file",
    "check-new-objects": "checking what is new",
    "fsck": "running git fsck",
    "find-pointers": "finding the LFS files that it uses",
    "read-lfs-files": "reading the LFS files",
    "salvage": "saving what is readable",
    "find-objects": "looking for copies of what is missing",
    "find-lfs-files": "looking for copies of LFS files",
    "rebuild": "writing its indexes again",
    # Of a restore.
    "wait-for-job": "waiting for the job that is running in this repository",
    "restore-refs": "bringing back branches and tags",
    "read-backup": "reading the backup",
    # Of sharing, detaching and measuring.
    "find-families": "finding forks",
    "compare-histories": "comparing the forks' histories",
    "write-base": "packing their common history",
    "link-base": "sharing their common history",
    "copy-objects": "copying what it borrows",
    "measure": "measuring",
    "find-unreachable": "searching for unreachable objects",
    # Of a find, an erase and a purge.
    "find-versions": "finding the file's versions",
    "find-paths": "finding the file's paths",
    "find-holders": "finding what still has the file",
    "search": "searching the repositories",
    "search-lfs": "searching the LFS files",
    "search-backup": "searching the backup",
    "rewrite-snapshots": "taking it out of the backup",
    "delete": "deleting",
    "delete-account": "deleting the account",
    # Of the backup.
    "dump-database": "saving Gitea's database",
    "save": "saving the repositories",
    "save-gitea": "saving Gitea's other files",
    "free-files": "deleting files that only old snapshots had",
    "free-objects": "deleting objects that only old snapshots had",
    "copy-off-site": "copying off-site",
    "check-off-site": "checking the off-site copy",
    "fetch-off-site": "fetching the off-site copy",
    "read-snapshots": "reading the snapshots",
    "verify-files": "checking the saved files",
    "verify-objects": "checking the saved repositories",
    "trial-restore": "trying a restore",
    "restore": "restoring",
    "restore-gitea": "restoring Gitea's database and files",
}


def doing(step: str) -> str:
    return _DOING.get(step, step.replace("-", " "))
