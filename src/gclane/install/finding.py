"""Finding the Giteas of this machine, for an install that was given no root."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

import psutil

from gclane.git.owner import Owner
from gclane.git.running import running_giteas
from gclane.hosts.gitea.home import SYSTEM_APP_INIS
from gclane.hosts.gitea.layout import read_layouts
from gclane.repo.root.walk import readable_repositories
from gclane.util.errors import Refused
from gclane.util.fs import is_within
from gclane.util.watch import mount_table

# Of the packages, and of the container images, as Gitea itself names them.
_USUAL = (
    *SYSTEM_APP_INIS,
    *(f"/var/lib/{name}/custom/conf/app.ini" for name in ("gitea", "forgejo")),
    "/data/gitea/conf/app.ini",
)


class Found(NamedTuple):
    root: str
    app_ini: str


def the_only_gitea(app_ini: str | None) -> Found:
    """The Gitea of that app.ini, or else the one that runs here or is in a usual place. Raises `Refused`."""
    found = dict(_with_roots(app_ini, os.getpid()) if app_ini else _giteas())
    if len(found) > 1:
        raise Refused(f"Several Giteas are here, with the roots {' and '.join(found)}.", "Give one of those.")
    if not found:
        remedy = "Start it and make one. For another host, give the root: gclane install /srv/git"
        raise Refused(
            "No Gitea or Forgejo was found. A new one has no root until its first repository.", remedy
        )
    return Found(*found.popitem())


def app_ini_of(root: str) -> str | None:
    """The app.ini of the running Gitea that has this root, wherever its container has put that."""
    return dict(_giteas()).get(root)


def refuse_empty_beside_gitea(root: str) -> None:
    """Refuse a root with no repository that is one of Gitea's folders, whose root was probably meant."""
    is_data_folder = os.path.exists(root + "/home/.gitconfig")
    roots = [each for each in dict(_giteas()) if is_data_folder or is_within(root, os.path.dirname(each))]
    if roots and root not in roots and not any(readable_repositories(root)):
        remedy = "Give that. If you do mean this folder, put a repository there first."
        raise Refused(f"{root} has no repository, and Gitea's root is {' or '.join(roots)}.", remedy)


def _giteas() -> Iterator[Found]:
    for app_ini in _USUAL:
        yield from _with_roots(app_ini, os.getpid())
    for process in running_giteas():
        with suppress(psutil.Error):
            for app_ini in _configs_of(process):
                yield from _with_roots(app_ini, process.pid)


def _configs_of(process: psutil.Process) -> list[str]:
    """Where a running Gitea may have its app.ini, by its own names."""
    words, env = "\0".join(process.cmdline()), process.environ()
    if named := re.search(r"\0(?:-c|--?config)[=\0]([^\0]+)", words):
        return [os.path.join(process.cwd(), named[1])]
    flag = re.search(r"\0(?:-w|--?work-path)[=\0]([^\0]+)", words)
    work = flag[1] if flag else env.get("FORGEJO_WORK_DIR") or env.get("GITEA_WORK_DIR")
    custom = env.get("FORGEJO_CUSTOM") or env.get("GITEA_CUSTOM") or "custom"
    return [os.path.join(work or os.path.dirname(process.exe()), custom, "conf/app.ini"), *_USUAL]


def _with_roots(app_ini: str, pid: int) -> Iterator[Found]:
    """The root that an app.ini names, if it is there. Both are paths as that process sees them."""
    with suppress(OSError, ValueError):
        if file := _as_we_see(app_ini, pid):
            for layout in read_layouts(file, Owner.of(file)):
                roots = filter(None, (_as_we_see(root, pid) for root in layout.roots))
                yield from (Found(os.path.realpath(root), file) for root in roots)


def _as_we_see(path: str, pid: int) -> str | None:
    """Our name for a file that a process has at this path, perhaps in a container. None if we have none."""
    theirs = f"/proc/{pid}/root{path}"
    if not os.path.exists(theirs):
        return None
    names = [path]
    for its in (each for each in mount_table(f"/proc/{pid}/mountinfo") if is_within(path, each.point)):
        on_device = os.path.normpath(os.path.join(its.source, os.path.relpath(path, its.point)))
        names += (
            os.path.normpath(os.path.join(ours.point, os.path.relpath(on_device, ours.source)))
            for ours in mount_table()
            if ours.device == its.device and is_within(on_device, ours.source)
        )
    return next((name for name in names if os.path.exists(name) and os.path.samefile(name, theirs)), None)
