"""What a find or an erase is asked, and how such a job is named."""

import os
import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Annotated, Any

from pydantic import Field

from gclane.hosts.opening import resolve_typed
from gclane.maintenance.backup.choosing import by_name, newest_state
from gclane.maintenance.backup.folder import BackupFolder
from gclane.repo.root.names import name_of, path_of
from gclane.settings import Settings
from gclane.tasks.erase.pattern import PathPattern
from gclane.tasks.options import derived, option
from gclane.tasks.requests import Name
from gclane.util.errors import NotFound, Refused

# All fit a request.
MOST_IDS = 500


@dataclass(frozen=True)
class FindOrder:
    ids: tuple[str, ...] = option(
        (),
        "Ids of blobs, commits or LFS files, as a list or with spaces between them. Git's may be short.",
        accepts=list[Name] | Annotated[str, Field(max_length=65 * MOST_IDS)],
    )
    from_files: bool = option(
        False, "The ids are each file's as a blob and its SHA-256, so LFS files need not be read to compare."
    )
    path: str | None = option(None, "In place of ids: every version at this path, folder or pattern.")
    repo: str | None = option(None, "With a path: only in this repository and its forks.")
    # It stands for the ids in the job's subject, since logs keep that and a short secret follows from its id.
    label: str = derived("")

    def is_about(self, other: "FindOrder") -> bool:
        return (self.ids, self.path, self.repo) == (other.ids, other.path, other.repo)

    @property
    def topic(self) -> str:
        if not self.path:
            return f"objects {self.label}"
        return f"path {self.path} in {self.repo}" if self.repo else f"path {self.path}"


def find_order(request: dict[str, Any], settings: Settings, live: Iterable[FindOrder]) -> FindOrder:
    """The order for a request, with the label of a live one on the same ids. Raises `Refused`."""
    ids, path, repo = _parse_ids(request["ids"]), request["path"], request["repo"]
    if bool(ids) == bool(path):
        raise Refused("Give either a path, or the ids of objects.")
    if path:
        pattern = PathPattern.parse(path_of(path))
        return FindOrder(path=name_of(pattern.text), repo=repo and _name_for(repo, settings))
    if repo:
        raise Refused("A repository narrows a search by path. Ids are always sought in the whole root.")
    label = next((order.label for order in live if order.ids == ids), os.urandom(3).hex())
    return FindOrder(ids, request["from_files"], label=label)


def _name_for(typed: str, settings: Settings) -> str:
    """The name of a repository, which may be one that only the backup still has."""
    try:
        return resolve_typed(settings, typed).name
    except NotFound:
        folder = BackupFolder(settings.backup_dir or "")
        has_backup = settings.backup_dir and folder.exists()
        if has_backup and (saved := newest_state(folder, None, lambda rows: by_name(typed, rows))):
            return saved[1].name
        raise


def _parse_ids(typed: list[str] | str) -> tuple[str, ...]:
    """The ids that somebody typed, in lower case and sorted, each once."""
    ids = sorted(
        set((typed if isinstance(typed, str) else " ".join(typed)).replace(",", " ").lower().split())
    )
    if wrong := [id for id in ids if not re.fullmatch(r"[0-9a-f]{7,64}", id)]:
        raise Refused(f"{wrong[0][:80]!r} is no object id of 7 digits or more.", "For a file, give its path.")
    if len(ids) > MOST_IDS:
        raise Refused(f"Give up to {MOST_IDS} ids at a time.")
    return tuple(ids)
