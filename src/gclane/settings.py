"""Settings: flags, then GCLANE_* variables, then a TOML file."""

import difflib
import os
import re
import socket
import tomllib
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from gclane.connection import connected_settings
from gclane.queue.boxlock import DEFAULT_LOCK
from gclane.repo.policy import GcPolicy, Hours
from gclane.repo.root.names import is_git_dir
from gclane.util.errors import Refused
from gclane.util.fs import is_within, listing
from gclane.util.keeping import Keep
from gclane.util.units import DAY, MIB, MINUTE, parse_duration, parse_size

SYSTEM_CONFIG = "/etc/gclane/config.toml"
# A hundred times the commented example; anything larger is the wrong file.
CONFIG_BYTES = MIB


class Address(NamedTuple):
    host: str
    port: int

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


def _xdg(variable: str, default: str) -> str:
    """gclane's folder below the one that an XDG variable names, or below its default."""
    folder = os.environ.get(variable, "")
    return os.path.join(folder if os.path.isabs(folder) else os.path.expanduser(default), "gclane")


@dataclass(frozen=True, kw_only=True)
class Settings(GcPolicy):
    """A gc's policy, and all the rest. Durations are seconds and sizes are bytes."""

    state: str = field(default_factory=lambda: _xdg("XDG_STATE_HOME", "~/.local/state"))
    lock: str = str(DEFAULT_LOCK)
    listen: Address = Address("127.0.0.1", 7420)  # noqa: RUF009 (a tuple)
    public_url: str | None = None
    auto: bool = True
    scan_every: int = MINUTE  # loose objects do no harm within a minute, and a scan is cheap
    check_every: int | None = 30 * DAY  # so that damage is found before a month of backups has rotated
    share_forks: bool = False
    exclude: tuple[str, ...] = ()
    history: int = 90 * DAY  # a quarter, so that "since when has it failed" has an answer
    webhook: str | None = field(default=None, repr=False)
    forge: str | None = None
    sign_in: str = "token"
    database_url: str | None = field(default=None, repr=False)
    backup_dir: str | None = None
    backup_every: int = DAY
    backup_keep: Keep = Keep.parse("14 daily, 8 weekly, 6 monthly")  # noqa: RUF009 (it is frozen)
    backup_dump_command: str | None = field(default=None, repr=False)
    restic_repository: str | None = field(default=None, repr=False)
    restic_password_file: str | None = None
    lane: str = field(default_factory=socket.gethostname)

    @property
    def console_url(self) -> str:
        return self.public_url or f"http://{self.listen}"

    def require_connection(self) -> None:
        """Refuse settings that ask for Gitea's help while there is no way to reach it."""
        for key in ("forge", "sign_in"):
            if getattr(self, key) == "gitea" and not (self.gitea_url and self.gitea_token_file):
                remedy = "Run gclane connect, or set GCLANE_GITEA_URL and GCLANE_GITEA_TOKEN_FILE."
                raise Refused(f"The {key} is gitea, which is not connected.", remedy)


def _path(text: str) -> str:
    return os.path.abspath(os.path.expanduser(text))


def _switch(text: str) -> bool:
    if text.lower() not in ("true", "yes", "on", "1", "false", "no", "off", "0"):
        raise ValueError(f"{text!r} is neither true nor false")
    return text.lower() in ("true", "yes", "on", "1")


def _address(text: str) -> Address:
    match = re.fullmatch(r"(?:(?:\[([0-9a-fA-F:.]+)\]|([\w.-]*)):)?([0-9]{1,5})", text, re.ASCII)
    if not match or int(match[3]) > 65535:
        raise ValueError(f"{text!r} is not an address; write it like 127.0.0.1:7420")
    return Address(match[1] or match[2] or "127.0.0.1", int(match[3]))


def _url(text: str) -> str:
    """Accept an HTTP or HTTPS URL. The value is not quoted in the error, since a URL may hold a secret."""
    try:
        parts = urlsplit(text)
        valid = (
            parts.scheme in ("http", "https") and parts.hostname and parts.port != 0 and text.isprintable()
        )
    except ValueError:
        valid = False
    if not valid:
        raise ValueError("it is not a URL; write it like https://example.com/path")
    return text


def _forge(text: str) -> str:
    if text.lower() not in ("plain", "gitea"):
        raise ValueError(f"{text!r} is neither plain nor gitea (which covers Forgejo)")
    return text.lower()


def _sign_in(text: str) -> str:
    if text.lower() not in ("token", "gitea"):
        raise ValueError(f"{text!r} is neither token nor gitea (which covers Forgejo)")
    return text.lower()


def _restic_repository(text: str) -> str:
    """A place that restic knows by its prefix, such as s3: or sftp:, or else an absolute path."""
    text = os.path.expanduser(text.removeprefix("local:"))
    if not re.match(r"/|[a-z0-9]+:", text):
        raise ValueError(
            "it is neither an absolute path, nor a place such as s3:HOST/BUCKET or sftp:HOST:PATH"
        )
    return text


def _positive_duration(text: str) -> int:
    if not (seconds := parse_duration(text)):
        raise ValueError("it must be a second or more")
    return seconds


def _memory(text: str) -> int:
    if (size := parse_size(text)) < 16 * MIB:  # below this, Git's windows hold no object worth a delta
        raise ValueError(f"{text!r} is too little for Git; give 16MiB or more")
    return size


_PATHS = ("root", "state", "lock", "gitea_token_file", "gitea_config", "backup_dir", "restic_password_file")
_LISTS = ("lenders", "exclude")
_PARSERS: dict[str, Callable[[str], object]] = {
    **dict.fromkeys(_PATHS, _path),
    **dict.fromkeys(("grace", "limbo"), parse_duration),
    **dict.fromkeys(("timeout", "patience", "scan_every", "history", "backup_every"), _positive_duration),
    **dict.fromkeys(("public_url", "webhook", "gitea_url"), _url),
    "git": os.path.expanduser,
    "check_every": lambda text: None if text.lower() == "never" else _positive_duration(text),
    "min_free": parse_size,
    "memory": _memory,
    "listen": _address,
    **dict.fromkeys(("auto", "share_forks"), _switch),
    "full_hours": Hours.parse,
    "backup_keep": Keep.parse,
    "restic_repository": _restic_repository,
    "forge": _forge,
    "sign_in": _sign_in,
}
KEYS = tuple(setting.name for setting in fields(Settings))


def load_settings(
    config: str | None = None, *, root_may_be_gone: bool = False, **flags: str | None
) -> Settings:
    """The settings from flags, variables and the config file, in that order of precedence.

    Raises `Refused`, naming the value that is wrong and where it was set.
    """
    values: dict[str, Any] = {}
    for key, (value, source) in _given_values(config, flags).items():
        try:
            if value != "":
                values[key] = _parse(key, value)
        except ValueError as error:
            raise Refused(f"{source} is wrong: {error}.") from None
    return _checked(values, root_may_be_gone)


def _given_values(config: str | None, flags: Mapping[str, str | None]) -> dict[str, tuple[object, str]]:
    """For each setting that was given, its unparsed value and where it was set."""
    given: dict[str, tuple[object, str]] = {}
    if file := _config_file(config):
        for key, value in _read_config(file).items():
            if key in _PATHS and isinstance(value, str) and value.strip():
                value = os.path.join(os.path.dirname(file), os.path.expanduser(value.strip()))
            given[key] = value, f"{key} in {file}"
    for key in KEYS:
        if (flag := flags.get(key)) is not None:
            if not flag.strip():  # an unset shell variable must not turn into the current folder
                raise Refused(f"The {key} that was given is empty.")
            given[key] = flag, f"--{key}"
        elif value := os.environ.get(variable := f"GCLANE_{key.upper()}", "").strip():
            given[key] = value, variable
    return given


def _parse(key: str, value: object) -> object:
    if key in _LISTS:
        items = value.split(",") if isinstance(value, str) else value
        if not isinstance(items, list) or not all(isinstance(item, str) for item in items):
            raise ValueError('it must be a list of names, such as ["alice/app.git", "mirrors/*"]')
        return tuple(item.strip() for item in items if item.strip())
    if not isinstance(value, str | int) or "\0" in str(value):
        raise ValueError("it must be one value in quotes")
    return _PARSERS.get(key, str)(str(value).strip())


def _checked(values: dict[str, Any], root_may_be_gone: bool) -> Settings:
    """Settings from parsed values. Raises `Refused` for an unusable root or app.ini."""
    if root := values.get("root"):
        values["root"] = root = os.path.realpath(root)
        is_usable = os.path.isdir(root) and os.access(root, os.R_OK | os.X_OK)
        if not is_usable and (os.path.lexists(root) or not root_may_be_gone):
            raise Refused(f"The root {root} is not a folder that this user can read. Check the path.")
        if is_git_dir(listing(root)):
            raise Refused(f"The root {root} is itself a repository. Give the folder that holds repositories.")
    for key in _LISTS:
        values[key] = tuple(_name_pattern(root, pattern) for pattern in values.get(key, ()))
    if root:
        values = {**connected_settings(Settings(**values).state, root), **values}
    settings = Settings(**values)
    if settings.gitea_config and not root_may_be_gone and not os.path.isfile(settings.gitea_config):
        raise Refused(f"gitea_config names {settings.gitea_config}, which is no file. Give Gitea's app.ini.")
    return settings


def _name_pattern(root: str | None, pattern: str) -> str:
    """A pattern written as repository names are, even if it was given as a path or with a trailing slash."""
    pattern = os.path.expanduser(pattern)
    if root and os.path.isabs(pattern):
        if is_within(real := os.path.realpath(pattern), root):
            pattern = os.path.relpath(real, root)
        elif os.path.exists(real):  # a symlink in the root may lead there
            return real
    return os.path.normpath(pattern).strip("/")


def _config_file(flag: str | None) -> str | None:
    """The file that the flag or GCLANE_CONFIG names, or else the first of the usual ones that exists."""
    if named := flag or os.environ.get("GCLANE_CONFIG"):
        return _path(named)
    usual = (os.path.join(_xdg("XDG_CONFIG_HOME", "~/.config"), "config.toml"), SYSTEM_CONFIG)
    return next(filter(os.path.lexists, usual), None)


def _read_config(file: str) -> Mapping[str, object]:
    try:
        with Path(file).open("rb") as stream:
            content = stream.read(CONFIG_BYTES + 1)
        if len(content) > CONFIG_BYTES:
            raise Refused(f"{file} is over 1 MiB, which is too large for a config file. Check the path.")
        table = tomllib.loads(content.decode("utf-8-sig"))
    except OSError as error:
        raise Refused(f"The config file {file} cannot be read ({error.strerror}). Check the path.") from None
    except UnicodeDecodeError:
        raise Refused(f"{file} is not UTF-8 text. Save it as UTF-8.") from None
    except (ValueError, RecursionError) as error:
        raise Refused(f'{file} is not valid TOML: {error}. Lines read like grace = "14d".') from None
    for key in table:
        if key not in KEYS:
            close = difflib.get_close_matches(key.lower().removeprefix("gclane_"), KEYS, n=1)
            remedy = f"Did you mean {close[0]}?" if close else f"The keys are {', '.join(KEYS)}."
            raise Refused(f"{file} has an unknown key {key!r}. {remedy}")
    return table
