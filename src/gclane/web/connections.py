"""Limits on what one HTTP connection may hold: memory, time and a file descriptor."""

import asyncio
import logging
import math
import resource
import time
from typing import ClassVar

from uvicorn.protocols.http.httptools_impl import STATUS_LINE, HttpToolsProtocol

from gclane.web.problems import MEDIA_TYPE, problem

# The request line and all headers. A name of PATH_MAX bytes takes a fifth, even with each byte escaped.
HEADER_BYTES = 64 * 1024
# To send a whole request, or to take a part of an answer. Both take milliseconds on a link that works.
STALL_SECONDS = 20
# Far more than a box's consoles and scripts open. Half of the descriptors are always left to the jobs.
MOST_CONNECTIONS = 1000
# Connections that are accepted at a time, before any of them is counted.
ACCEPT_BATCH = 16
# A flood of bad requests must not fill the disk through the log.
LOG_EVERY_SECONDS = 60
# Input is parsed in pieces of this size, so that one read cannot carry a header past the limit.
_PIECE = 4096


class LimitedConnection(HttpToolsProtocol):
    """An HTTP connection that is closed if its client stalls, or sends headers that are too large."""

    # Those whose client has to send or to read, the longest first.
    _awaited: ClassVar[dict["LimitedConnection", asyncio.TimerHandle]] = {}
    _header_bytes = 0  # since the last request, or the last piece of a body
    _receiving = True

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._await_client()
        if len(self.connections) > min(MOST_CONNECTIONS, resource.getrlimit(resource.RLIMIT_NOFILE)[0] // 2):
            next(iter(self._awaited))._drop()  # the oldest, so that stalled clients keep nobody out

    def connection_lost(self, exc: Exception | None) -> None:
        self._stop_waiting()
        super().connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        for start in range(0, len(data), _PIECE):
            if self.transport.is_closing():
                return
            piece = data[start : start + _PIECE]
            self._header_bytes += len(piece)
            if self._header_bytes > HEADER_BYTES:
                self._refuse_headers()
            else:
                super().data_received(piece)

    def on_message_begin(self) -> None:
        self._receiving = True
        super().on_message_begin()

    def on_body(self, body: bytes) -> None:
        self._header_bytes = 0
        super().on_body(body)

    def on_message_complete(self) -> None:
        self._header_bytes = 0
        self._receiving = False
        super().on_message_complete()
        if not (self.flow.write_paused or self.cycle.response_complete):
            self._stop_waiting()

    def on_response_complete(self) -> None:
        super().on_response_complete()
        if self.cycle.response_complete or self._receiving:
            self._await_client()

    def pause_writing(self) -> None:
        self._await_client()
        super().pause_writing()

    def resume_writing(self) -> None:
        if not (self._receiving or self.cycle.response_complete):
            self._stop_waiting()
        super().resume_writing()

    def _await_client(self) -> None:
        """Give the client STALL_SECONDS before it is dropped, unless that time is already running."""
        if self not in self._awaited:
            self._awaited[self] = self.loop.call_later(STALL_SECONDS, self._drop)

    def _stop_waiting(self) -> None:
        if timer := self._awaited.pop(self, None):
            timer.cancel()

    def _drop(self) -> None:
        self._stop_waiting()
        self.connections.discard(self)
        self.transport.abort()

    def _refuse_headers(self) -> None:
        body = problem(431, f"The headers are over {HEADER_BYTES // 1024} KiB, which no request needs.").body
        head = f"content-type: {MEDIA_TYPE}\r\ncontent-length: {len(body)}\r\nconnection: close\r\n\r\n"
        self.transport.write(STATUS_LINE[431] + head.encode() + body)
        self.transport.close()


class NoRepeats(logging.Filter):
    """Lets each kind of message through once in LOG_EVERY_SECONDS."""

    def __init__(self) -> None:
        super().__init__()
        self._logged_at: dict[tuple[str, int], float] = {}

    def filter(self, record: logging.LogRecord) -> bool:
        origin, now = (record.pathname, record.lineno), time.monotonic()
        if now - self._logged_at.get(origin, -math.inf) < LOG_EVERY_SECONDS:
            return False
        self._logged_at[origin] = now
        return True
