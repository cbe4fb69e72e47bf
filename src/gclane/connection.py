"""What `gclane connect` keeps in a root's state folder: Gitea's address, and a token for it."""

import json
import os
from contextlib import suppress
from pathlib import Path

from gclane.state import state_folder, state_path
from gclane.util.errors import Refused

_SETTINGS, _TOKEN = "gitea.json", "gitea-token"


def connected_settings(state: str, root: str) -> dict[str, str]:
    """The settings that `connect` found, which hold wherever none is given. Empty if it has not run."""
    folder = state_path(state, root)
    with suppress(OSError, ValueError, KeyError, TypeError):  # doctor then says to connect
        stored = json.loads((folder / _SETTINGS).read_bytes())
        found = {key: str(stored[key]) for key in ("gitea_url", "sign_in")}
        return found | ({"gitea_token_file": str(folder / _TOKEN)} if (folder / _TOKEN).exists() else {})
    return {}


def require_room(state: str, root: str) -> None:
    """Refuse a state folder in which a connection could not be kept."""
    trials = [state_folder(state, root) / f"{name}-trial" for name in ("address", "token")]
    try:
        for trial in trials:
            _replace(trial, "A trial\n")
    finally:
        for trial in trials:
            trial.unlink(missing_ok=True)
            trial.with_suffix(".new").unlink(missing_ok=True)


def save_connection(state: str, root: str, *, url: str, token: str | None, signs_in: bool) -> None:
    """Keep a connection. With no token, the one in use stays where it is."""
    folder = state_folder(state, root)
    if token:
        _replace(folder / _TOKEN, token + "\n")
    _replace(folder / _SETTINGS, json.dumps({"gitea_url": url, "sign_in": "gitea" if signs_in else "token"}))


def _replace(path: Path, text: str) -> None:
    draft = path.with_suffix(".new")
    try:
        with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), "w") as file:
            file.write(text)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    except OSError as error:
        raise Refused(
            f"{path} cannot be written ({error.strerror}).", "Remove the cause and run this again."
        ) from None
