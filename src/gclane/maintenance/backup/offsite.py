"""The off-site copy, which is restic's work: making it, checking it, and fetching it."""

import json
import math
import os
import re
import shutil
from datetime import datetime
from typing import Any

from gclane.git.owner import Owner
from gclane.git.process import Launcher, Supervisor
from gclane.maintenance.backup.attention import OFF_SITE_DAYS
from gclane.maintenance.backup.folder import COPIED_TO, ERASED, NOT_COPIED, BackupFolder
from gclane.repo.root.names import name_of
from gclane.settings import Settings
from gclane.util.errors import ErrorCode, JobFailure, Refused
from gclane.util.fs import listing, read_or_empty, read_start, remove
from gclane.util.text import some_of

TAG = "gclane"
# A verify each month then reads about all of it in two years, at a small cost in downloads.
SHARE_READ = "5%"
# Listing a week's copies takes a few requests. restic itself would keep trying a wrong address far longer.
LISTING_SECONDS = 90
_IN_BACKGROUND = ("backup", "forget", "prune", "check")


class Offsite:
    """A restic repository."""

    def __init__(self, settings: Settings, folder: BackupFolder) -> None:
        """Raises `Refused` if restic or its password is missing."""
        assert settings.restic_repository
        self._repository, self._folder = settings.restic_repository, folder
        if not (program := shutil.which("restic")):
            raise Refused(
                "restic is missing, which restic_repository needs.", "Install it: apt install restic"
            )
        self._program, self._password_file = program, settings.restic_password_file or ""
        try:
            why = (
                ""
                if self._password_file and read_start(self._password_file, 1000).strip()
                else "is not set, missing or empty"
            )
        except OSError as error:
            why = f"cannot be read ({error.strerror})"
        if why:
            remedy = "Name a file with the password in it, and keep a copy of that off this box."
            raise Refused(f"restic_password_file {why}.", remedy)

    def create(self, job: Supervisor) -> bool:
        """Make the repository. False if it is there already.

        No other command can ask that: since 0.17, restic tries a missing bucket for a quarter of an hour.
        """
        try:
            self._run(job, "init")
        except JobFailure as failure:
            if "already" not in failure.cause:
                said = re.sub(r"create repository at (\S+) failed", r"\1", failure.cause)
                remedy = "Check the address and the keys. The service reads its keys when it starts."
                raise JobFailure(failure.code, said, remedy) from None
            return False
        return True

    def upload(self, job: Supervisor, *, prune: bool) -> None:
        """Copy the folder, after making the repository if there is none."""
        job.progress("copy-off-site")
        if not self.create(job):
            self._run(job, "unlock")  # only stale locks, as a kill leaves them
        own_id, known = json.loads(self._run(job, "cat", "config", "--no-lock"))["id"], self._copied_to()
        if own_id not in known:
            self._require_no_others(known)
            known[own_id] = name_of(_without_password(self._repository))
            self._folder.write(COPIED_TO, "".join(f"{id} {at}\n" for id, at in known.items()).encode())
        own_tag = f"{TAG}-{self._folder.id}"
        excluded = (f"--exclude={_literal(self._folder.path)}/{name}" for name in NOT_COPIED)
        self._run(job, "backup", f"--tag={TAG},{own_tag}", f"--host={own_tag}", *excluded, ".")
        forget = "forget", f"--tag={own_tag}", "--group-by=tags"
        if os.path.exists(marker := f"{self._folder.path}/{ERASED}"):
            self._run(job, *forget, "--keep-last=1")
            self._run(job, "prune", "--max-unused=0")
            self._require_no_others({id: at for id, at in known.items() if id != own_id})
            remove(marker)
        else:
            self._run(job, *forget, f"--keep-within={OFF_SITE_DAYS}d", *(["--prune"] if prune else []))

    def _copied_to(self) -> dict[str, str]:
        lines = os.fsdecode(read_or_empty(f"{self._folder.path}/{COPIED_TO}")).splitlines()
        return {id: address for id, _, address in (line.partition(" ") for line in lines)}

    def _require_no_others(self, others: dict[str, str]) -> None:
        """Fail if an erase is under way, and other restic repositories may have what it is about."""
        if others and os.path.exists(f"{self._folder.path}/{ERASED}"):
            where = some_of(sorted(set(others.values())))
            cause = f"Copies went to a restic repository at {where} that is not the one there is now."
            file = name_of(f"{self._folder.path}/{COPIED_TO}")
            raise JobFailure(ErrorCode.BUSY, cause, f"Mount it, or once it is destroyed, delete {file}.")

    def check(self, job: Supervisor) -> None:
        job.progress("check-off-site")
        if not any(f"{TAG}-{self._folder.id}" in copy["tags"] for copy in self._copies(job)):
            raise JobFailure(ErrorCode.DAMAGED, "restic has no copy of this backup.", "Run gclane backup.")
        self._run(job, "unlock")
        self._run(job, "check", f"--read-data-subset={SHARE_READ}")

    def fetch(self, job: Supervisor) -> bool:
        """Fill the empty, locked folder from the newest copy. False if there is none."""
        job.progress("fetch-off-site")
        copies = sorted(self._copies(job), key=lambda copy: datetime.fromisoformat(copy["time"]))
        if not copies:
            return False
        self._run(
            job, "restore", "--no-lock", copies[-1]["id"], "--target", fetched := self._folder.new_path()
        )
        os.chmod(self._folder.path, 0o700)
        # These two make it a backup, so they come last.
        for name, entry in sorted(
            listing(fetched).items(), key=lambda item: (item[0] == "FORMAT", item[0] == "snapshots")
        ):
            if name not in NOT_COPIED:
                remove(f"{self._folder.path}/{name}")  # a fetch that was killed left it
                os.rename(entry.path, f"{self._folder.path}/{name}")
        os.sync()
        return True

    def _copies(self, job: Supervisor) -> list[Any]:
        listed = self._run(job, "snapshots", "--no-lock", "--json", f"--tag={TAG}", seconds=LISTING_SECONDS)
        return list(json.loads(listed or "[]") or [])

    def _run(self, job: Supervisor, *arguments: str, seconds: int = 0) -> bytes:
        """Run restic. It gets gclane's environment, where the keys to a bucket are."""
        env = {
            key: value
            for key, value in os.environ.items()
            if not key.startswith(("RESTIC_PASSWORD", "RESTIC_REPOSITORY"))
        }
        env |= {
            "RESTIC_REPOSITORY": self._repository,
            "RESTIC_PASSWORD_FILE": self._password_file,
            "RESTIC_CACHE_DIR": self._folder.path + "/cache",
            "TMPDIR": self._folder.path + "/tmp",
        }
        us = Owner(os.geteuid(), os.getegid(), 0o077)
        # It mostly waits for the network, which is no starving.
        launcher = Launcher.for_job(self._folder.path, job, patience=math.inf, owner=us)
        command = ["timeout", str(seconds), self._program, "--quiet", *arguments]  # 0 is no limit
        finished = launcher.run(command, env=env, idle=arguments[0] in _IN_BACKGROUND)
        if finished.status:
            said = _without_password(" ".join(finished.stderr.split()))
            said = said[said.rfind("Fatal: ") :][:400] if "Fatal: " in said else said[-400:]
            cause = f"restic failed: {said.rstrip('.') or 'it got no answer'}."
            raise JobFailure(ErrorCode.CRASHED, cause)
        return finished.stdout.read()


def _without_password(text: str) -> str:
    return re.sub(r"//[^/\s]*@", "//", text)


def _literal(path: str) -> str:
    """A path as a pattern of restic's that matches only itself."""
    return re.sub(r"([*?\[\\])", r"\\\1", os.path.realpath(path))
