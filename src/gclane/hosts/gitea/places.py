"""Where a Gitea keeps what a backup must save, apart from its repositories and its database."""

import os
from collections.abc import Iterator
from typing import NamedTuple
from urllib.parse import urlsplit

from gclane.hosts.gitea.layout import STORAGES, Layout
from gclane.util.fs import is_within, listing

# Below its data folder. It makes them again.
_NOT_NEEDED = ("indexers", "repo-archive", "sessions", "tmp", "queues", "log", "uploads")
_KEY_FILES = (
    ("oauth2", "JWT_SIGNING_PRIVATE_KEY_FILE"),
    ("server", "SSH_SERVER_HOST_KEYS"),
    ("git", "HOME_PATH"),
)


class Places(NamedTuple):
    """Paths, as gclane sees them."""

    saved: list[str]  # folders and single files, none of which is below another
    followed: set[str]  # below those, and perhaps links to another disk
    skipped: set[str]
    left_out: list[str]  # a sentence for each store that is not on a disk of this box


def places_of(layout: Layout) -> Places:
    data, left_out = layout.here(layout.data), []
    wanted = {layout.app_ini, data, *_custom_folders(layout), *_key_files(layout)}
    for name in STORAGES:
        type, folder = layout.storage(name)
        if type == "local":
            wanted.add(folder)
        else:
            left_out.append(f"Gitea's {name} store is in {type}")
    if os.path.basename(data) == "gitea" and os.path.isdir(host_keys := os.path.dirname(data) + "/ssh"):
        # The Docker image's. They are root's, so gclane in a container cannot read them.
        if os.access(host_keys, os.R_OK) and all(
            os.access(each.path, os.R_OK) for each in listing(host_keys).values()
        ):
            wanted.add(host_keys)
        else:
            left_out.append(f"the SSH host keys in {host_keys} cannot be read")
    skipped = {f"{data}/{name}" for name in _NOT_NEEDED}
    skipped.add(layout.log_folder)
    skipped.update(layout.sqlite_file + ending for ending in ("", "-wal", "-shm", "-journal"))
    skipped = {path for path in skipped if not any(is_within(each, path) for each in wanted)}
    wanted = set(filter(os.path.exists, wanted))
    saved = [path for path in wanted if not any(is_within(path, other) for other in wanted - {path})]
    return Places(sorted(saved, key=lambda path: path.split("/")), wanted, skipped, left_out)


def _custom_folders(layout: Layout) -> Iterator[str]:
    """Where its templates, themes and certificates may be."""
    yield layout.here(layout.work + "/custom")
    if layout.app_ini.endswith("/custom/conf/app.ini"):
        yield layout.app_ini.removesuffix("/conf/app.ini")


def _key_files(layout: Layout) -> Iterator[str]:
    """The secrets that app.ini keeps in files of their own."""
    for section, values in layout.ini.sections.items():
        for key in values:
            if key.endswith("_URI") and (value := layout.ini.get(section, key)).startswith("file:"):
                yield layout.here(os.path.join(layout.work, urlsplit(value).path))
    for section, key in _KEY_FILES:
        for path in filter(None, map(str.strip, layout.ini.get(section, key).split(","))):
            yield layout.here(os.path.join(layout.data, path))
