"""What a server does every hour: it renews the state's reserve, measures sizes, and tells the webhook."""

import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict

from gclane.app import App
from gclane.auth.caller import Caller
from gclane.db.database import Query
from gclane.reporting import report_lines
from gclane.service.report import ReportService
from gclane.util.errors import Unavailable
from gclane.util.loop import Loop
from gclane.util.text import printable
from gclane.util.units import DAY, HOUR, MINUTE

DIGEST_EVERY = 7 * DAY
# A job that fails is told of at once. What else needs attention takes days to matter.
LOOK_EVERY = HOUR
# So that the first scan of the root is over.
FIRST_LOOK_AFTER = MINUTE


class Digest:
    def __init__(self, app: App) -> None:
        self._app, self._service = app, ReportService(app, Caller("digest", is_admin=True))
        self._told = ""  # the codes of the alerts at the last look
        self.loop = Loop("digest", self.step, delay=FIRST_LOOK_AFTER)

    def step(self) -> float:
        self._app.database.keep_reserve(even_if_tight=True)
        self._service.record_sizes()
        if self._app.webhook:
            self._tell_of_new_alerts()
            self._send_digest_if_due()
        return LOOK_EVERY

    def _tell_of_new_alerts(self) -> None:
        """Each sort of trouble is told of once, until it has ended."""
        assert self._app.webhook
        alerts = self._app.alerts()
        codes = " ".join(sorted({alert.code for alert in alerts}))
        known, self._told = self._told, codes
        with suppress(Unavailable):  # a state that cannot be written is news too
            known += " " + self._exchange("attention", lambda _: codes)
        if new := [alert for alert in alerts if alert.code not in known.split()]:
            text = "\n".join(printable(f"gclane: {alert.message}") for alert in new)
            self._app.webhook.send("what needs attention", {"kind": "attention", "attention": alerts}, text)

    def _send_digest_if_due(self) -> None:
        assert self._app.webhook
        now = time.time()

        def is_due(sent: str) -> bool:
            return not (sent and 0 <= now - float(sent) < DIGEST_EVERY)

        # The first comes a week after the webhook was set.
        sent = self._exchange("digest", lambda sent: str(now) if is_due(sent) else sent)
        if sent and is_due(sent):
            report = self._service.report()
            lines = (f"gclane: the week of {self._app.settings.root}", *report_lines(report))
            self._app.webhook.send(
                "the week", {"kind": "digest", **asdict(report)}, "\n".join(map(printable, lines))
            )

    def _exchange(self, topic: str, change: Callable[[str], str]) -> str:
        """Replace what was last said of a topic, and return that. Of two servers, only one sees it."""

        def write(query: Query) -> str:
            query("INSERT INTO announcements VALUES (:lane, :topic, '') ON CONFLICT DO NOTHING", topic=topic)
            which = "WHERE lane = :lane AND topic = :topic"
            said: str = query(f"UPDATE announcements SET said = said {which} RETURNING said", topic=topic)[0][
                "said"
            ]
            query(f"UPDATE announcements SET said = :said {which}", topic=topic, said=change(said))
            return said

        return self._app.database.write(write)
