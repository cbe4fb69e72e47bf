"""The App of a server: it also has an address, the schedule, the monitor and the metrics."""

from gclane.app import App
from gclane.errors import Note
from gclane.monitoring.metrics import Metrics
from gclane.monitoring.monitor import Monitor
from gclane.scheduling.schedule import Schedule
from gclane.settings import Settings
from gclane.tasks.registry import box_locked_kinds


class ServerApp(App):
    def __init__(self, settings: Settings, url: str, *, monitored: bool = True) -> None:
        super().__init__(settings, embedded=False)
        self.url, self._monitor = url, Monitor(self.settings, self._heavy_job)
        self.metrics = Metrics(self.env, self.catalogue, self._monitor)
        self._loops = [Schedule(self.env, self.catalogue).loop, *[self._monitor.loop] * monitored]

    def start(self) -> None:
        super().start()
        for task in self.tasks.values():
            task.recover()
        for loop in self._loops:
            loop.start()
            self._opened.callback(loop.stop, wait=False)  # a scan of a large root takes seconds

    def alerts(self) -> list[Note]:
        return super().alerts() + self._monitor.alerts()

    def sign_in_link(self) -> str:
        """The code is in the fragment, which a browser sends to no server and so to no log."""
        return f"{self.url}/sign-in#{self.tokens.sign_in_code()}"

    def _heavy_job(self) -> str | None:
        return next(
            filter(None, (self.tasks[kind].queue._running_here() for kind in box_locked_kinds())), None
        )
