"""The backup folder, and the files in it that are named by their SHA-256."""

import fcntl
import hashlib
import os
import re
import shutil
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from gclane.git.owner import as_root
from gclane.repo.root.names import name_of
from gclane.util.errors import ErrorCode, JobFailure, Refused
from gclane.util.fs import listing, read_start, reading, remove, status_of, sync_folder
from gclane.util.units import MIB

FORMAT = 1
TWIN = ".copy"
# Made by a verify that found a fault. The next backup then takes nothing for saved already.
NEEDS_MENDING = "needs-mending"
# Made by an erase. The next upload then deletes every older off-site copy.
ERASED = "erased"
# A line "ID ADDRESS" for each restic repository that has had a copy, all of which an erase has to reach.
COPIED_TO = "copied-to"
# There after a backup or its upload has failed, for doctor, which reads no history.
FAILED_LAST = "failed"
# What a copy of the folder can do without.
NOT_COPIED = ("tmp", "cache", "lock", "damaged", ERASED, COPIED_TO, FAILED_LAST)
_PARTS = ("snapshots", "files", "families", "tmp")
# A backup or a verify takes minutes.
LOCK_POLL_SECONDS = 0.2

# The SHA-256 of a file's content.
FileId = str


def is_file_id(text: str) -> bool:
    return bool(re.fullmatch(r"[0-9a-f]{64}", text))


def damaged_backup(what: str) -> JobFailure:
    remedy = "gclane backup verify says what that affects, and --at takes another snapshot."
    return JobFailure(ErrorCode.DAMAGED, f"In the backup, {what}.", remedy)


class BackupFolder:
    """A backup folder. Nothing that is read from it is trusted."""

    def __init__(self, path: str) -> None:
        self.path = path
        self.bytes_added = 0

    def exists(self) -> bool:
        """Whether it holds a backup. Raises `Refused` if it cannot be read, or is in a newer format."""
        try:
            entries = listing(self.path)
            version = re.match(rb"gclane backup (\d+) ", read_start(self.path + "/FORMAT", 100))
        except OSError as error:
            remedy = "Is its disk mounted? If so, run gclane as the user who makes the backups, or as root."
            raise Refused(
                f"The backup in {name_of(self.path)} cannot be read ({error.strerror}).", remedy
            ) from None
        if version and int(version[1]) > FORMAT:
            raise Refused(f"A newer gclane wrote the backup in {name_of(self.path)}.", "Upgrade this one.")
        return bool(version) or {"snapshots", "families"} <= entries.keys()

    @property
    def id(self) -> str:
        """What tells its off-site copies from those of another folder. Empty if FORMAT is damaged."""
        found = re.fullmatch(rb"gclane backup \d+ ([0-9a-f]{16})\n", read_start(self.path + "/FORMAT", 100))
        return found[1].decode() if found else ""

    def require_ours(self) -> None:
        """Refuse a folder that holds something else, since its mode is changed and parts are cleared."""
        expected = {"lost+found", "README.md", *_PARTS, *NOT_COPIED}
        if not self.exists() and listing(self.path).keys() - expected:
            raise Refused(
                f"{name_of(self.path)} holds other files.", "Set backup_dir to a folder of its own."
            )

    @contextmanager
    def locked(self, waiting: Callable[[], object]) -> Iterator[int]:
        """Make the folder if need be, and keep other writers out. Yields the lock's descriptor."""
        os.makedirs(self.path, 0o700, exist_ok=True)
        with open(os.open(self.path + "/lock", os.O_CREAT | os.O_RDWR | os.O_NOFOLLOW, 0o600), "rb") as lock:
            while True:
                with suppress(BlockingIOError):
                    fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    break
                waiting()
                time.sleep(LOCK_POLL_SECONDS)
            if os.path.islink(self.path + "/tmp"):
                os.unlink(self.path + "/tmp")
            # The folder stays, since a full disk has no block for a new one. An empty file takes none.
            os.makedirs(self.path + "/tmp", 0o700, exist_ok=True)
            try:
                if listing(self.path + "/tmp"):  # a killed job's
                    self._complete_twins()
                    self._clear_tmp()
                Path(self.path, "tmp/running").touch()
                yield lock.fileno()
            finally:
                self._clear_tmp()

    def _clear_tmp(self) -> None:
        for entry in listing(self.path + "/tmp").values():
            remove(entry.path)

    def _complete_twins(self) -> None:
        """Copy each snapshot that has no twin, as when a job was killed between the two."""
        names = listing(self.path + "/snapshots")
        for name, entry in names.items():
            twin = name.removesuffix(TWIN) if name.endswith(TWIN) else name + TWIN
            if twin not in names:
                self.install(shutil.copy(entry.path, self.new_path()), f"{self.path}/snapshots/{twin}")

    def prepare(self) -> None:
        """Write what every backup has, unless it is there."""
        if os.stat(self.path).st_mode & 0o077:
            os.chmod(self.path, 0o700)
        for part in _PARTS:
            os.makedirs(f"{self.path}/{part}", 0o700, exist_ok=True)
        readme = Path(__file__).with_name("README.md").read_bytes()
        if read_start(self.path + "/README.md", len(readme) + 1) != readme:
            self.write("README.md", readme)
        if not self.id:
            self.write("FORMAT", f"gclane backup {FORMAT} {os.urandom(8).hex()}\n".encode())

    def new_path(self) -> str:
        """A name for a temporary file. The folder must be `locked`."""
        return f"{self.path}/tmp/{os.urandom(8).hex()}"

    def write(self, name: str, content: bytes) -> None:
        """Replace a small file, whole or not at all."""
        with open(draft := self.new_path(), "xb") as file:
            file.write(content)
        self.install(draft, f"{self.path}/{name}")

    def install(self, draft: str, path: str) -> None:
        """Give a temporary file its name, once both are on the disk."""
        with open(draft, "rb") as file:
            os.fchmod(file.fileno(), 0o600)
            os.fsync(file)
            self.bytes_added += os.fstat(file.fileno()).st_size
        if not os.path.isdir(parent := os.path.dirname(path)):
            os.mkdir(parent, 0o700)
            sync_folder(os.path.dirname(parent))
        os.rename(draft, path)
        sync_folder(parent)

    def set_aside(self, path: str) -> None:
        """Move a rotten file to `damaged`. It is never deleted."""
        os.makedirs(self.path + "/damaged", 0o700, exist_ok=True)
        with suppress(FileNotFoundError):
            os.rename(path, f"{self.path}/damaged/{os.urandom(4).hex()}-{os.path.basename(path)}")

    # Files by their SHA-256

    def file(self, id: FileId) -> str:
        if not is_file_id(id):
            raise damaged_backup("a list names a file that cannot exist")
        return f"{self.path}/files/{id[:2]}/{id}"

    def has(self, id: FileId, size: int) -> bool:
        with as_root():
            return bool((status := status_of(self.file(id))) and status.st_size == size)

    def add(self, chunks: Iterable[bytes], *, twice: bool = False) -> FileId:
        """Store some content. A list is stored `twice`, since no box could give it again."""
        digest = hashlib.sha256()
        with as_root():
            draft = open(self.new_path(), "xb")  # noqa: SIM115 (the chunks are read with the caller's rights)
        try:
            with draft:
                for chunk in chunks:
                    digest.update(chunk)
                    draft.write(chunk)
                size = draft.tell()
            with as_root():
                path = self.file(id := digest.hexdigest())
                if twice and not os.path.exists(path + TWIN):
                    self.install(shutil.copy(draft.name, self.new_path()), path + TWIN)
                if not self.has(id, size):
                    self.install(draft.name, path)
            return id
        finally:
            with as_root():
                remove(draft.name)

    def lines(self, id: FileId) -> Iterator[str]:
        """The lines of a list, from whichever twin is sound."""
        with as_root():
            file = open_sound(self.file(id), id)
        if not file:
            raise damaged_backup(f"the list files/{id[:2]}/{id} is missing or rotten")
        with file:
            yield from (os.fsdecode(line).removesuffix("\n") for line in file)

    def content(self, id: FileId) -> Iterator[bytes]:
        """A file's content. If it is not sound, that is raised after its last chunk."""
        digest = hashlib.sha256()
        with suppress(FileNotFoundError), reading(self.file(id)) as file:
            for chunk in chunks_of(file):
                digest.update(chunk)
                yield chunk
        if digest.hexdigest() != id:
            raise damaged_backup(f"files/{id[:2]}/{id} is missing or rotten")


def open_sound(path: str, hash_start: str) -> BinaryIO | None:
    """Open a file or else its twin, if its SHA-256 begins so."""
    for each in (path, path + TWIN):
        if is_sound(each, hash_start):
            return reading(each)
    return None


def is_sound(path: str, hash_start: str) -> bool:
    digest = hashlib.sha256()
    try:
        with reading(path) as file:
            for chunk in chunks_of(file):
                digest.update(chunk)
    except (FileNotFoundError, IsADirectoryError):
        return False
    return digest.hexdigest().startswith(hash_start)


def chunks_of(file: BinaryIO) -> Iterator[bytes]:
    while chunk := file.read(MIB):
        yield chunk


def escaped(path: str) -> str:
    """A path as one field of a line. `path_of` gives it back."""
    return re.sub(r"[\x00-\x1f]", lambda char: f"\\x{ord(char[0]):02x}", name_of(path))


def is_plain_path(path: str) -> bool:
    """Whether a relative path surely leads below the folder that it starts from."""
    return "\0" not in path and not {"", ".", ".."}.intersection(path.split("/"))
