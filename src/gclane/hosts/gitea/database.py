"""Telling Gitea of restored refs and new sizes. Forgejo's source has the same routes and the same gc task."""

import logging
import math
import os
import time
from collections.abc import Callable
from contextlib import suppress
from urllib.parse import urlsplit

import psutil

from gclane.git.formats.refs import Refs
from gclane.git.running import running_giteas
from gclane.hosts.database import HostDatabase
from gclane.hosts.gitea.api import GiteaApi, NoEffect
from gclane.hosts.gitea.home import gitea_of
from gclane.hosts.gitea.refs import make_refs
from gclane.repo.policy import GcPolicy
from gclane.repo.repository import Repository
from gclane.util.errors import Note, Refused
from gclane.util.loop import Loop
from gclane.util.units import MINUTE

log = logging.getLogger("gclane")

# Gitea can only measure all repositories at once. So it is asked when the gcs pause, and not often.
PAUSE_SECONDS = 3.0
MEASURE_EVERY = 10 * MINUTE
# Gitea may write secrets into app.ini as it starts.
STARTING_SECONDS = 5


class GiteaDatabase(HostDatabase):
    def __init__(self, policy: GcPolicy, gc_auto_is_off: Callable[[], bool]) -> None:
        assert policy.root and policy.gitea_url
        self._policy, self._url, self._token_file = policy, policy.gitea_url, policy.gitea_token_file
        self._gc_auto_is_off = gc_auto_is_off
        self._changed_at: float | None = None
        self._measured_at = -math.inf
        self._loop = Loop("measuring by Gitea", self._measure_when_due)
        self._loop.start()

    def make_refs(self, repo: Repository, refs: Refs, user: str | None) -> dict[str, str]:
        return make_refs(repo, self._url, self._token_file, refs, user)

    def sizes_changed(self) -> Note | None:
        if remedy := self._obstacle():
            return Note(
                "host-size",
                f"Gitea shows the old size until the next push. For an admin: to refresh it, {remedy}",
            )
        self._changed_at = time.monotonic()
        self._loop.wake()
        return None

    def close(self) -> None:
        self._loop.stop()
        self._measure()

    def _measure_when_due(self) -> float | None:
        """Have Gitea measure if that is due. Returns the seconds to wait, or None if no size has changed."""
        if self._changed_at is None:
            return None
        due = max(self._changed_at + PAUSE_SECONDS, self._measured_at + MEASURE_EVERY) - time.monotonic()
        if due <= 0:
            self._measure()
        return max(due, 0)

    def _measure(self) -> None:
        """Have Gitea measure its repositories, by starting its gc task.

        That task is a real gc of every repository, unless it runs `git gc --auto` and gc.auto is off.
        """
        if self._changed_at is None:
            return
        self._changed_at, self._measured_at = None, time.monotonic()
        if self._obstacle() or not self._gc_auto_is_off():
            log.warning("Gitea's sizes stay old, since a refresh could start a gc; see gclane doctor")
            return
        try:
            with GiteaApi(self._url, self._token_file) as api:
                api.call("POST", "/admin/cron/git_gc_repos")
        except Refused as refusal:  # on a large box it answers late, and goes on
            log.log(logging.WARNING if isinstance(refusal, NoEffect) else logging.INFO, "%s", refusal)

    def _obstacle(self) -> str | None:
        """What an admin must do before Gitea's gc task surely runs with --auto. None if it does."""
        gitea = gitea_of(self._policy)
        if not (gitea and gitea.app_ini and gitea.gc_is_auto):
            return "set ARGS = --auto under [cron.git_gc_repos] in app.ini, and restart Gitea"
        with suppress(OSError):
            if os.stat(gitea.app_ini).st_mtime < self._started_at() + STARTING_SECONDS:
                return None
        return "restart Gitea, which may not have read its present app.ini"

    def _started_at(self) -> float:
        """The start time of the Gitea on its port, or else of the oldest that runs. 0 if none is seen."""
        starts = []
        for process in running_giteas():
            with suppress(psutil.Error):
                starts.append(process.create_time())
                ports = (each.laddr.port for each in process.net_connections() if each.status == "LISTEN")
                if (urlsplit(self._url).port or 80) in ports:
                    return starts[-1]
        return min(starts, default=0)
