"""A folder of LFS files, with the limbo and the damaged files that gclane keeps for it."""

import hashlib
import os
import shutil
import stat
from collections.abc import Iterator
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass
from typing import BinaryIO, NamedTuple

from gclane.git.formats.pointer import LfsId, is_lfs_id
from gclane.git.owner import Owner, acting_as
from gclane.repo.survey import FAN_OUTS, LIMBO
from gclane.util.fs import is_full_disk, listing, remove, status_of, sync_folder
from gclane.util.units import MIB

DAMAGED = "gclane-damaged"


class Stored(NamedTuple):
    id: LfsId
    path: str
    status: os.stat_result


@dataclass(frozen=True)
class Store:
    """`lfs/objects` in a Git folder, or Gitea's one store for all its repositories."""

    folder: str
    is_giteas: bool = False

    @classmethod
    def of(cls, git_dir: str) -> "Store":
        return cls(git_dir + "/lfs/objects")

    def as_owner(self) -> AbstractContextManager[None]:
        """Work with the rights of whoever owns it: the Git folder's owner, or Gitea."""
        return acting_as(Owner.of(self.home))

    @property
    def home(self) -> str:
        """The folder whose owner it belongs to."""
        return self.folder.removesuffix("/lfs/objects")

    @property
    def limbo(self) -> str:
        """Where pruned files wait. It is outside `lfs/objects`, all of which git-lfs takes for its own."""
        return f"{self.folder}/{LIMBO}" if self.is_giteas else f"{self.top}/{LIMBO}"

    @property
    def top(self) -> str:
        """The folder that also holds uploads under way and files that were set aside."""
        return self.folder if self.is_giteas else os.path.dirname(self.folder)

    def path(self, id: LfsId) -> str:
        assert is_lfs_id(id)
        return f"{self.folder}/{id[:2]}/{id[2:4]}/{id[4:] if self.is_giteas else id}"

    def status(self, id: LfsId) -> os.stat_result | None:
        """The status of a file, or None if the store does not have it."""
        with suppress(FileNotFoundError, NotADirectoryError):
            status = os.stat(self.path(id))
            return status if stat.S_ISREG(status.st_mode) else None
        return None

    def fan_outs(self) -> list[str]:
        """The first two digits that its files' ids have, in order."""
        return sorted(FAN_OUTS.intersection(listing(self.folder)))

    def files(self, fan_out: str | None = None) -> Iterator[Stored]:
        """Its files, or those whose ids begin so."""
        for first in [fan_out] if fan_out else self.fan_outs():
            for second in sorted(FAN_OUTS.intersection(listing(f"{self.folder}/{first}"))):
                for name, entry in listing(f"{self.folder}/{first}/{second}").items():
                    id = first + second + name if self.is_giteas else name
                    if id.startswith(first + second):
                        yield from _as_stored(id, entry)

    def files_in_limbo(self) -> Iterator[Stored]:
        """Each is dated when it entered."""
        with suppress(FileNotFoundError, NotADirectoryError), os.scandir(self.limbo) as entries:
            for entry in entries:
                yield from _as_stored(entry.name, entry)

    def bytes_in_limbo(self) -> int:
        return sum(file.status.st_size for file in self.files_in_limbo())

    def other_files(self) -> Iterator[str]:
        """The paths of all files in and beside it that are not in the place of an LFS file."""

        def fail(error: OSError) -> None:
            if not isinstance(error, FileNotFoundError | NotADirectoryError):
                raise error

        for top in (self.top, *filter(os.path.islink, {self.folder} - {self.top})):
            for folder, _, names in os.walk(top, onerror=fail):
                prefix = "".join(folder.split("/")[-2:]) if self.is_giteas else ""
                for name in names:
                    if not (is_lfs_id(prefix + name) and self.path(prefix + name) == f"{folder}/{name}"):
                        yield f"{folder}/{name}"

    def foreign_path(self, uid: int) -> str | None:
        """The first of its folders and files that is not that user's. Raises `OSError` if unreadable."""
        pending = [self.folder]
        while pending:
            with suppress(FileNotFoundError):
                status = os.stat(path := pending.pop())
                if status.st_uid != uid:
                    return path
                if stat.S_ISDIR(status.st_mode):
                    pending += (each.path for name, each in listing(path).items() if name != "lost+found")
        return None

    def move_to_limbo(self, id: LfsId) -> None:
        os.utime(self.path(id))  # first, so that a kill cannot leave it in limbo with its old date
        try:
            os.mkdir(self.limbo, 0o700)  # so that no web server hands it out
        except FileExistsError:
            pass
        except OSError as error:
            if not (is_full_disk(error) and self._turn_folder_into_limbo(id)):
                raise
            return
        os.rename(self.path(id), f"{self.limbo}/{id}")
        # Empty folders stay, since an upload may be about to move its file into one.

    def _turn_folder_into_limbo(self, id: LfsId) -> bool:
        """Rename a file's folder to limbo, if it has no other. That takes no block of a full disk."""
        folder, name = os.path.split(self.path(id))
        if listing(folder).keys() - {name, id}:
            return False
        with suppress(FileExistsError):  # so that it has the right name at every moment
            os.link(f"{folder}/{name}", f"{folder}/{id}")
        os.rename(folder, self.limbo)
        os.chmod(self.limbo, 0o700)
        if name != id:
            os.unlink(f"{self.limbo}/{name}")
        return True

    def bring_back(self, id: LfsId) -> bool:
        """Return a file from limbo. False if it is not there, or if the store has another in its place."""
        waiting, present = status_of(f"{self.limbo}/{id}"), self.status(id)
        if not waiting or (present and present.st_size != waiting.st_size):
            return False
        with suppress(FileNotFoundError):  # another process has just done the same
            if present:  # it was uploaded again
                os.unlink(f"{self.limbo}/{id}")
            else:
                self._make_folders(id)
                os.rename(f"{self.limbo}/{id}", self.path(id))
        self._drop_empty_limbo()
        return True

    def delete_from_limbo(self, id: LfsId) -> None:
        remove(f"{self.limbo}/{id}")
        self._drop_empty_limbo()

    def _drop_empty_limbo(self) -> None:
        with suppress(OSError):
            os.rmdir(self.limbo)

    def is_linked(self) -> bool:
        """Whether it lies behind a symlink, so that repositories elsewhere may share it."""
        return not self.is_giteas and (os.path.islink(self.top) or os.path.islink(self.folder))

    def set_aside(self, id: LfsId) -> None:
        """Move a rotten file out of the way, after which a push uploads it again."""
        with suppress(FileExistsError):
            os.mkdir(f"{self.top}/{DAMAGED}", 0o700)
        with suppress(FileNotFoundError):
            shutil.move(self.path(id), f"{self.top}/{DAMAGED}/{id}.{os.urandom(4).hex()}")

    def receive(self, id: LfsId, source: BinaryIO) -> bool:
        """Install a copy of `source` if its content has that id, and set aside what was in its place."""
        self._make_folders(id)
        folder, digest = os.path.dirname(self.path(id)), hashlib.sha256()
        remove(draft := f"{folder}/{id}.part")
        try:
            with open(draft, "xb") as copy:
                os.fchmod(copy.fileno(), os.stat(folder).st_mode & 0o666)
                while chunk := source.read(MIB):
                    digest.update(chunk)
                    copy.write(chunk)
                copy.flush()
                os.fsync(copy)
            if digest.hexdigest() != id:
                return False
            if os.path.lexists(self.path(id)):
                self.set_aside(id)
            os.rename(draft, self.path(id))
            sync_folder(folder)
        finally:
            remove(draft)
        return True

    def _make_folders(self, id: LfsId) -> None:
        """Make the folders that lead to a file, each with the mode of the one above it."""
        for folder in (self.top, self.folder, f"{self.folder}/{id[:2]}", os.path.dirname(self.path(id))):
            with suppress(FileExistsError):
                os.mkdir(folder)
                os.chmod(folder, stat.S_IMODE(os.stat(os.path.dirname(folder)).st_mode))


def _as_stored(id: str, entry: os.DirEntry[str]) -> Iterator[Stored]:
    """The entry, if it is a file with an id for its name."""
    with suppress(FileNotFoundError):
        if is_lfs_id(id) and entry.is_file():
            yield Stored(id, entry.path, entry.stat())
