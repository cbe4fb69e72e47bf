"""Telling a URL of a failed job or of other news, from a thread of its own.

The URL may hold a secret, so no message quotes it.
"""

import logging
import queue
import threading
from collections.abc import Sequence
from typing import Any

from pydantic_core import to_jsonable_python

from gclane.queue.job import Job
from gclane.tasks.formatting import about, outcome
from gclane.util.text import printable

log = logging.getLogger("gclane")

# A receiver answers at once and does its work afterwards.
TIMEOUT_SECONDS = 5.0
# Before each retry. Together they outlast a restart of the receiver.
PAUSES = (1.0, 5.0, 30.0)
# When every job fails, the first hundred messages have said it.
BACKLOG = 100
# Time for one attempt to time out and another to succeed, well within what systemd allows a stop.
CLOSING_SECONDS = 8.0


class Webhook:
    def __init__(self, url: str, timeout: float = TIMEOUT_SECONDS, pauses: Sequence[float] = PAUSES) -> None:
        self._url, self._timeout, self._pauses = url, timeout, pauses
        self._backlog = queue.SimpleQueue[tuple[str, object, str] | None]()
        self._closing = threading.Event()
        logging.getLogger("httpx").setLevel(logging.WARNING)  # below that it logs every URL
        self._thread = threading.Thread(target=self._serve, name="webhook", daemon=True)
        self._thread.start()

    def notify(self, job: Job[Any, Any]) -> None:
        """Have the URL told of a job, without waiting."""
        subject = f"({about(job)})" if job.subject.startswith("/") else f"of {job.subject}"
        self.send(job.id, job, printable(f"gclane: {job.id} {subject} {outcome(job)}"))

    def send(self, what: str, fields: object, text: str) -> None:
        """Post these fields and the text, without waiting. With a full backlog, the message is dropped."""
        if self._backlog.qsize() < BACKLOG:
            self._backlog.put((what, fields, text))
        else:
            log.warning("the webhook was not told of %s: %d messages are waiting", what, BACKLOG)

    def close(self, patience: float = CLOSING_SECONDS) -> None:
        """Send what is waiting, with no pauses between attempts, for `patience` seconds at most."""
        self._closing.set()
        self._backlog.put(None)
        self._thread.join(patience)
        if self._thread.is_alive():
            log.warning("the webhook is too slow; messages that were waiting for it are dropped")

    def _serve(self) -> None:
        """Send each message of the backlog, with retries, until `close`."""
        while message := self._backlog.get():
            what, fields, text = message
            for pause in (0, *self._pauses):
                self._closing.wait(pause)
                trouble, is_transient = self._post(fields, text)
                if not is_transient:
                    break
            if trouble:
                log.warning("the webhook was not told of %s: %s", what, trouble)

    def _post(self, fields: object, text: str) -> tuple[str | None, bool]:
        """Send one message. Returns what went wrong, and whether another attempt could go better."""
        try:
            import httpx  # most commands have no failure to tell of

            body = {**to_jsonable_python(fields), "text": text}
            with httpx.stream("POST", self._url, json=body, timeout=self._timeout) as answer:
                status = answer.status_code  # the body is left unread, however large
        except Exception as error:  # nothing may end the thread; an error's text may quote the URL
            return type(error).__name__, True
        if answer.is_success:
            return None, False
        return f"it answered {status}", status >= 500 or status in (408, 429)
