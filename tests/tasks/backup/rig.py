"""Taking snapshots, losing the box, and judging what comes back."""

import shutil
import stat
import subprocess
from contextlib import contextmanager

from tests.support.programs import need, need_root
from tests.support.repos import git
from tests.tasks.damage.harm import complaint

APP = "alice/app"


def back_up(site, status=0, **env):
    """Take a snapshot, and return its id."""
    site.said("backup", status=status, **env)
    return snapshots(site)[-1]


def snapshots(site):
    """Oldest first."""
    return sorted(path.name[:-9] for path in site.home.glob("backup/snapshots/*") if path.suffix != ".copy")


def with_restic(site, repository):
    """Set an off-site copy up, and return the file with its password."""
    need("restic")
    (password := site.home / "password").write_text("only-for-tests\n")
    site.env |= {"GCLANE_RESTIC_REPOSITORY": str(repository), "GCLANE_RESTIC_PASSWORD_FILE": str(password)}
    return password


def path_without_extras(site):
    """A PATH with no restic and no database client."""
    (tools := site.home / "tools").mkdir()
    for name in ("chrt", "ionice"):
        (tools / name).symlink_to(need(name))
    return str(tools)


def wipe(site, *more):
    for folder in (site.root, site.home / "state", *more):
        shutil.rmtree(folder, ignore_errors=True)


def restored(site, name=APP, *options):
    """The repository, restored beside the root, and found whole by Git."""
    shutil.rmtree(out := site.home / "out", ignore_errors=True)
    site.said("backup", "restore", name, "--to", out, *options)
    repo = out / f"{name}.git"
    assert not complaint(repo)
    return repo


def refs_and_head(repo):
    listed = git(repo, "for-each-ref", "--format=%(refname) %(objectname) %(symref)")
    return listed, git(repo, "rev-parse", "--symbolic-full-name", "HEAD") if listed else None


def owner_and_mode(path):
    status = path.lstat()
    return status.st_uid, status.st_gid, stat.S_IMODE(status.st_mode)


def files_of(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@contextmanager
def small_disk(folder, size):
    need_root()
    folder.mkdir(exist_ok=True)
    subprocess.run(["mount", "-t", "tmpfs", "-o", f"size={size}", "small", folder], check=True)
    try:
        yield
    finally:
        subprocess.run(["umount", "-l", folder], check=True)
