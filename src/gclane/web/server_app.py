"""The App of a server: it also has an address, the schedule, the monitor and the metrics."""

from gclane.app import App
from gclane.hosts.gitea.people import People
from gclane.monitoring.metrics import Metrics
from gclane.monitoring.monitor import Monitor
from gclane.scheduling.schedule import Schedule
from gclane.scheduling.updates import Updates
from gclane.service.digest import Digest
from gclane.settings import Settings
from gclane.tasks.registry import box_locked_kinds
from gclane.util.errors import Note
from gclane.util.units import show_duration
from gclane.web.callers import Callers


class ServerApp(App):
    def __init__(self, settings: Settings, url: str, *, monitored: bool = True) -> None:
        super().__init__(settings, embedded=False)
        schedule = Schedule(self.env, self.catalogue)
        updates = Updates(self.settings, self.catalogue, schedule.loop.wake)
        self.url = url
        self.is_restarting = False
        self._watcher = updates.watcher
        self._monitor = Monitor(self.settings, self._heavy_job, self._watcher)
        people = None
        if settings.sign_in == "gitea":
            people = People(settings.gitea_url or "", settings.gitea_token_file, url)
        self.callers = Callers(self.tokens, self.catalogue, people)
        self.metrics = Metrics(self.env, self.catalogue, self.sizes, self._monitor, self.alerts)
        self._loops = [
            updates.loop,
            self._watcher.loop,
            schedule.loop,
            Digest(self).loop,
            *filter(None, [self.sizes.loop]),
        ]
        if monitored:
            self._loops.append(self._monitor.loop)

    def start(self) -> None:
        self.database.keep_reserve(even_if_tight=True)
        super().start()
        for task in self.tasks.values():
            task.recover()
        for loop in self._loops:
            loop.start()
            self._opened.callback(loop.stop, wait=False)  # a scan of a large root takes seconds

    def alerts(self) -> list[Note]:
        alerts = super().alerts() + self._monitor.alerts()
        if why := self._watcher.trouble:
            every = show_duration(self.settings.scan_every)
            alerts.append(Note("scanning", f"Changes are found by a scan every {every}, since {why}."))
        return alerts

    def sign_in_link(self) -> str:
        """A one-time link that signs an admin in.

        The code is in the fragment, which a browser sends to no server and so to no log.
        """
        return f"{self.url}/sign-in#{self.tokens.sign_in_code()}"

    def _heavy_job(self) -> str | None:
        """The id of the job that this process runs under the box lock, if there is one."""
        running = (self.tasks[kind].queue._running_here() for kind in box_locked_kinds())
        return next(filter(None, running), None)
