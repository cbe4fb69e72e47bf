"""The target of a command: the root's server if one runs, otherwise an App in this process.

Heavy modules are imported where they are needed, because most commands need only one of the two ways.
"""

import os
import pwd
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, TypeAlias, cast

import click

from gclane.repo.root.names import name_of, resolve
from gclane.settings import Settings, load_settings
from gclane.state import Running, running_servers
from gclane.util.errors import NotFound, Refused
from gclane.util.fs import is_within

if TYPE_CHECKING:
    from gclane.cli.follow import Follower
    from gclane.client import Client, LocalClient
    from gclane.local import Overview
    from gclane.service import Service

Backend: TypeAlias = "Client | Service"
root_option = click.option("--root", metavar="FOLDER", help="The folder of the repositories.")
root_argument = click.argument("folder", metavar="[ROOT]", required=False)
ROOT_HELP = "ROOT is the same as --root."
deletion_dry_run_option = click.option(
    "--dry-run", is_flag=True, help="Show what would go, and change nothing."
)
at_option = click.option(
    "--at",
    metavar="SNAPSHOT|TIME",
    help="Use this snapshot of the backup, or the last one up to a date, a time, yesterday or 3d.",
)
config_option = click.option("--config", metavar="FILE", help="A TOML file of settings.")
json_option = click.option(
    "--json", "as_json", is_flag=True, help="Print one JSON object a line, and nothing else."
)


class Target:
    """The settings for one command, and the server that it should talk to."""

    def __init__(
        self,
        root: str | None,
        config: str | None,
        names: Sequence[str] = (),
        *,
        root_may_be_gone: bool = False,
    ) -> None:
        settings = load_settings(config, root=root, root_may_be_gone=root_may_be_gone)
        servers = running_servers(settings.state)
        if settings.root is None:
            paths = [os.path.realpath(name) for name in names if os.path.isdir(name)]
            servers = [server for server in servers if all(is_within(path, server.root) for path in paths)]
            if len(roots := sorted({server.root for server in servers})) > 1:
                raise Refused(f"Servers run for {' and '.join(roots)}. Say which with --root.")
            if roots:
                settings = load_settings(config, root=roots[0])
        self.settings: Settings = settings
        self.server: Running | None = next((each for each in servers if each.root == settings.root), None)

    def require_root(self) -> str:
        if self.settings.root is None:
            raise Refused(
                "No root is known, and no server of yours is running. Give --root or set GCLANE_ROOT."
            )
        return self.settings.root

    def require_true_root(self) -> None:
        refuse_giteas_folder(self.require_root())

    def name(self, typed: str) -> str:
        """The name of the repository that was typed: a path below the root, else from the current folder.

        One that starts with `.` or `..` is tried from the current folder, not from the root.
        """
        here = os.path.abspath(typed)
        spellings = [here] if typed.split("/")[0] in (".", "..") else [typed, here]
        for spelling in spellings:
            with suppress(NotFound):
                return resolve(self.settings.root, spelling if typed else "").name
        from gclane.hosts.opening import resolve_typed

        with suppress(NotFound):
            return resolve_typed(self.settings, typed).name
        return name_of(typed)

    def client(self) -> "LocalClient":
        """A client on the running server's Unix socket."""
        from gclane.client import LocalClient

        if not self.server:
            raise Refused("No server of yours is running for this root. Start one with gclane serve.")
        return LocalClient(self.server.socket)

    def overview(self) -> "Overview":
        from gclane.local import Overview, ask

        if self.server:
            return Overview(*ask(self.server.socket, "GET", "overview"))
        with self.backend() as service:
            return cast("Service", service).overview()

    @contextmanager
    def following(self, as_json: bool, *, rootless: bool = False) -> Iterator[tuple[Backend, "Follower"]]:
        """Open the backend, with a Follower for the jobs that are asked of it."""
        from gclane.cli.follow import Follower

        with (
            self.backend(rootless=rootless) as backend,
            Follower(backend, local=not self.server, as_json=as_json) as follower,
        ):
            yield backend, follower

    @contextmanager
    def backend(self, *, rootless: bool = False) -> Iterator[Backend]:
        """Open a client of the server, or else a service in this process. `rootless` allows no root."""
        if self.server:
            with self.client() as client:
                yield client
            return
        if not rootless:
            self.require_root()
        from gclane.app import App
        from gclane.auth.caller import Caller
        from gclane.service import Service

        with App(self.settings, embedded=True) as app:
            yield Service(app, Caller(local_caller(), is_admin=True))


def local_caller() -> str:
    """The name under which jobs record that this user's command asked for them."""
    return f"command line ({local_user()})"


def local_user() -> str:
    try:
        return pwd.getpwuid(os.geteuid()).pw_name
    except KeyError:  # a container's user may have no name
        return f"user {os.geteuid()}"


def refuse_giteas_folder(root: str) -> None:
    """Refuse Gitea's work folder or volume as the root. Gitea would know no repository by its name there."""
    from gclane.hosts.gitea.home import root_below

    if below := root_below(root):
        raise Refused(f"{root} is Gitea's own folder, and not its root.", f"Give {below}.")
