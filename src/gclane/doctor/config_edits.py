"""Changing Git config files so that it can be taken back: a journal first, then Git's own locking."""

import errno
import fcntl
import json
import os
import re
import tempfile
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from gclane.git.owner import Owner, acting_as, as_root, read_text
from gclane.git.process import Launcher
from gclane.util.errors import Refused
from gclane.util.fs import sync_folder

JOURNAL = "doctor-journal.json"
# Git reads a config in a millisecond, unless it includes a pipe.
GIT_SECONDS = 20

Values = tuple[tuple[str, str], ...]


class Edit(NamedTuple):
    """One change to a config file, as the journal keeps it.

    Texts are decoded as file names are, which keeps every byte. None is a file that is not there.
    """

    path: str
    owner: Owner
    before: str | None
    after: str
    values: Values


class Outcome(NamedTuple):
    """The files that were changed, and those that could not be, each with its reason."""

    changed: list[str]
    troubles: list[str]


def git_config(git: str, *arguments: str, env: Mapping[str, str] = {}, owner: Owner | None = None) -> str:
    """The output of `git config`, outside any repository unless `env` names one. Raises OSError."""
    deadline = time.monotonic() + GIT_SECONDS

    def check() -> None:
        if time.monotonic() > deadline:
            raise OSError(errno.ETIMEDOUT, "Git does not finish reading it")

    done = Launcher("/", check, owner=owner).run(
        [git, "config", *arguments], idle=False, env={"GIT_DIR": "/", **env}
    )
    if done.status not in (0, 5):  # 5: there was nothing to unset
        said = done.stderr.strip().rpartition("\n")[2]
        raise OSError(errno.EINVAL, said.removeprefix("fatal: ") or "Git cannot read it")
    return os.fsdecode(done.stdout.read())


class Editor:
    """Edits Git configs and keeps the journal of one root. A second doctor waits for it."""

    def __init__(self, git: str, folder: Path) -> None:
        self._git, self._journal = git, folder / JOURNAL
        beside_git = os.path.join(os.path.dirname(os.path.realpath(git)), "../etc/gitconfig")
        system = ("/etc/gitconfig", beside_git, os.environ.get("GIT_CONFIG_SYSTEM", "/etc/gitconfig"))
        self._system = set(map(os.path.realpath, system))
        self.outcome = Outcome([], [])

    def __enter__(self) -> "Editor":
        try:
            self._lock = open(self._journal.with_suffix(".lock"), "w")
            fcntl.flock(self._lock, fcntl.LOCK_EX)
            rows = json.loads(self._journal.read_bytes()) if self._journal.exists() else []
            self._edits = [
                Edit(path, Owner(*owner), before, after, tuple(map(tuple, values)))
                for path, owner, before, after, values in rows
            ]
        except (OSError, ValueError, TypeError) as error:
            raise Refused(
                f"The journal {self._journal} cannot be used ({error}), so nothing was changed. "
                "Repair it, or move it away and lose the undo."
            ) from None
        return self

    def __exit__(self, *exception: object) -> None:
        with self._lock, suppress(FileNotFoundError):
            os.utime(self._journal)  # a server sees this, and looks at the configs again

    def set(self, wishes: Iterable[tuple[str, Owner, Values]]) -> None:
        """Make each file end with its values, so that they win over all else in it."""
        planned: dict[str, Edit] = {}
        for name, owner, values in wishes:
            with self._noting_trouble(name):
                if (path := os.path.realpath(name)) in self._system:
                    raise OSError(errno.EPERM, "it is the system-wide config")
                before = read_text(path, owner)
                if (after := _with_values(self._git, before or "", values)) != before:
                    planned.setdefault(path, Edit(path, owner, before, after, values))
        if not planned:
            return
        self._save([*self._edits, *planned.values()])
        for edit in planned.values():
            with self._noting_trouble(edit.path):
                _replace_file(edit, edit.before, edit.after)
                self._edits.append(edit)
                self.outcome.changed.append(edit.path)
        self._save(self._edits)

    def undo(self) -> None:
        """Take back the journal's edits, newest first. What cannot be undone now stays in the journal."""
        stuck: list[Edit] = []
        for edit in reversed(self._edits):
            stuck.insert(0, edit)
            if any(later.path == edit.path for later in stuck[1:]):
                continue
            with self._noting_trouble(edit.path):
                now = read_text(edit.path, edit.owner)
                if now not in (None, edit.before):
                    wanted = edit.before if now == edit.after else _without_edit(self._git, now or "", edit)
                    if wanted != now:
                        _replace_file(edit, now, wanted)
                        self.outcome.changed.append(edit.path)
                del stuck[0]
        self._save(stuck)

    def _save(self, edits: list[Edit]) -> None:
        """Make the journal hold just these edits. With none, remove it."""
        try:
            if not edits:
                self._journal.unlink(missing_ok=True)
                return
            draft = self._journal.with_suffix(".new")
            with open(draft, "w") as file:
                json.dump(edits, file)
                file.flush()
                os.fsync(file)
            draft.replace(self._journal)
            sync_folder(str(self._journal.parent))
        except OSError as error:
            raise Refused(f"{self._journal} cannot be written ({error.strerror}). Free some space.") from None

    @contextmanager
    def _noting_trouble(self, path: str) -> Iterator[None]:
        """Catch an OSError, and list it among the outcome's troubles under this path."""
        try:
            yield
        except OSError as error:
            why = "its .lock file exists" if isinstance(error, FileExistsError) else error.strerror
            self.outcome.troubles.append(f"{path} ({why})")


@contextmanager
def _scratch_config(text: str) -> Iterator[Path]:
    """A temporary config file with this text, for `git config` to work on."""
    with tempfile.TemporaryDirectory(prefix="gclane-") as folder:
        copy = Path(folder, "config")
        copy.write_bytes(os.fsencode(text))
        yield copy


@lru_cache(64)  # a host writes the same config into every repository
def _with_values(git: str, text: str, values: Values) -> str:
    """A config's text with these values at its end.

    Older values go, because `git config KEY VALUE`, which hosts run, fails on a key that is set twice.
    """
    if text:
        with _scratch_config(text) as copy:
            for key, value in values:
                only_ours = ("--fixed-value", key, value) if key.endswith(".path") else (key,)
                git_config(git, f"--file={copy}", "--unset-all", *only_ours)
            text = os.fsdecode(copy.read_bytes())
    if text and not text.endswith("\n"):
        text += "\n"
    if text.endswith("\\\n"):  # or the value would go on into our section's name
        text += "\n"
    for key, value in values:
        section, _, name = key.rpartition(".")
        section, _, subsection = section.partition(".")
        header = f"{section} {_quoted(subsection)}" if subsection else section
        written = value if value.isalnum() else _quoted(value).replace("\n", "\\n")
        text += f"[{header}]\n\t{name} = {written} # set by gclane doctor\n"
    return text


def _without_edit(git: str, text: str, edit: Edit) -> str | None:
    """A config's text with an edit taken back, for a file that was changed since. None removes the file.

    Only those of our values that still stand are taken back.
    """
    with _scratch_config(edit.before or "") as old, _scratch_config(text) as copy:
        before, now = (git_config(git, f"--file={file}", "--list", "-z").split("\0") for file in (old, copy))
        for key, value in edit.values:
            if not (ours := [entry for entry in now if entry.lower() == f"{key}\n{value}".lower()]):
                continue
            git_config(git, f"--file={copy}", "--unset-all", "--fixed-value", key, value)
            named = ours[0].partition("\n")[0]
            if sum(entry.partition("\n")[0] == named for entry in now) == 1 and not key.endswith(".path"):
                for name, has_value, earlier in (entry.partition("\n") for entry in before):
                    if name == named:
                        git_config(
                            git, f"--file={copy}", "--add", "--", key, earlier if has_value else "true"
                        )
        text = os.fsdecode(copy.read_bytes())
    return text if text or edit.before is not None else None


def _quoted(text: str) -> str:
    return '"' + re.sub(r'["\\]', r"\\\g<0>", text) + '"'


def _replace_file(edit: Edit, expected: str | None, text: str | None) -> None:
    """Give the edit's file this text, or remove it for None, if it still holds what is `expected`.

    It goes through PATH.lock, as Git does, so that its writers and this one exclude each other.
    """
    path, lock = edit.path, edit.path + ".lock"
    with (
        acting_as(edit.owner),
        open(lock, "xb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file,
    ):
        try:
            if read_text(path, edit.owner) != expected:
                raise OSError(errno.EBUSY, "it was changed at the same moment")
            if text is None:
                os.unlink(path)
                os.unlink(lock)
                return
            file.write(os.fsencode(text))
            file.flush()
            old = None if expected is None else os.stat(path)
            os.fchmod(file.fileno(), old.st_mode & 0o777 if old else 0o644)
            if old:
                with as_root():
                    os.fchown(file.fileno(), old.st_uid, old.st_gid)
            os.fsync(file)
            os.rename(lock, path)
        except BaseException:
            os.unlink(lock)
            raise
