"""Running the server, on a TCP address and on the admin's Unix socket."""

import asyncio
import ctypes
import gc
import logging
import signal
import socket
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

import uvicorn
from fastapi import FastAPI
from starlette.types import ASGIApp, Receive, Scope, Send

from gclane.git.program import find_git
from gclane.settings import Address, Settings
from gclane.state import listening, state_folder
from gclane.util.errors import Refused
from gclane.web.access import LOCAL_CALLER
from gclane.web.app import create_app
from gclane.web.connections import ACCEPT_BATCH, LimitedConnection, NoRepeats
from gclane.web.server_app import ServerApp

log = logging.getLogger("gclane")

# Answers take milliseconds once waiters are released; only a stalled client needs longer.
DRAIN_SECONDS = 3
# httpx reuses a connection for 5 seconds. A server that closes it at that same moment fails a request.
IDLE_SECONDS = 15
# An answer changes threads several times, and each time may wait this long for a gc's. Python's own is 5 ms.
SWITCH_SECONDS = 0.0003
# Connections that the kernel holds until they are accepted: enough for every owner's press at once.
BACKLOG = 1024
# Python's own. What a command sets to start sooner would leave megabytes of cycles lying.
OBJECTS_BETWEEN_COLLECTIONS = 700
_M_ARENA_MAX = -8  # see mallopt(3)


class _Listener(uvicorn.Server):
    """A uvicorn server that runs until `stopping` is set."""

    def __init__(self, app: ASGIApp, stopping: asyncio.Event) -> None:
        config = uvicorn.Config(
            app,
            log_config=None,
            access_log=False,
            lifespan="off",
            ws="none",
            http=LimitedConnection,
            backlog=ACCEPT_BATCH,
            timeout_keep_alive=IDLE_SECONDS,
            timeout_graceful_shutdown=DRAIN_SECONDS,
        )
        super().__init__(config)
        self._stopping = stopping

    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield  # one handler stops both listeners

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        await super().startup(sockets)
        for listener in sockets or ():  # asyncio has one number for this and for ACCEPT_BATCH
            listener.listen(BACKLOG)

    async def main_loop(self) -> None:
        await self._stopping.wait()  # uvicorn's own wakes ten times a second, only to date its answers


def serve(
    load: Callable[[], Settings],
    local_caller: str,
    ready: Callable[[ServerApp], None],
    *,
    monitored: bool = True,
) -> bool:
    """Serve until SIGTERM or SIGINT, or return True when asked to restart. `ready` must return promptly."""
    settings = load()
    assert settings.root
    find_git(settings.git)
    sys.setswitchinterval(SWITCH_SECONDS)
    _keep_memory_small()
    for library in ("uvicorn.error", "asyncio"):
        logging.getLogger(library).addFilter(NoRepeats())
    with ExitStack() as stack:
        public = stack.enter_context(_bind(settings.listen))
        address = Address(settings.listen.host, public.getsockname()[1])
        url = (settings.public_url or f"http://{address}").rstrip("/")
        gclane = stack.enter_context(ServerApp(settings, url, monitored=monitored))
        local = stack.enter_context(listening(state_folder(settings.state, settings.root)))
        log.info("serving %s at http://%s", settings.root, address)
        app = create_app(gclane)
        app.state.load_settings, app.state.started_with = load, settings
        asyncio.run(_listen(app, public, local, local_caller, lambda: ready(gclane)))
    log.info("%s; queued jobs are kept", "restarting" if gclane.is_restarting else "stopped")
    return gclane.is_restarting


def _keep_memory_small() -> None:
    gc.set_threshold(OBJECTS_BETWEEN_COLLECTIONS)
    # Or each of the threads keeps what it has freed. Only one runs at a time, so none waits for this.
    ctypes.CDLL(None).mallopt(_M_ARENA_MAX, 1)


async def _listen(
    app: FastAPI, public: socket.socket, local: socket.socket, local_caller: str, ready: Callable[[], None]
) -> None:
    """Serve both sockets until SIGTERM or SIGINT. Whoever comes through `local` is an admin."""

    async def as_admin(scope: Scope, receive: Receive, send: Send) -> None:
        await app({**scope, LOCAL_CALLER: local_caller}, receive, send)

    stopping = asyncio.Event()

    def stop() -> None:
        app.state.waiters.release()
        stopping.set()

    app.state.stop = stop
    for signal_number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(signal_number, stop)
    ready()
    await asyncio.gather(
        _Listener(app, stopping).serve([public]), _Listener(as_admin, stopping).serve([local])
    )


def _bind(address: Address) -> socket.socket:
    try:
        family = socket.AF_INET6 if ":" in address.host else socket.AF_INET
        bound = socket.create_server(address, family=family, backlog=BACKLOG)
    except (OSError, UnicodeError) as error:
        why = str(getattr(error, "strerror", error)).partition(" (while")[0]
        raise Refused(f"Cannot listen on {address} ({why}). Choose another address with --listen.") from None
    bound.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # inherited; without it answers wait 40 ms
    return bound
