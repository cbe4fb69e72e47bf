"""Finding the address at which the Gitea of an app.ini answers."""

from collections.abc import Iterator
from contextlib import suppress

import httpx

from gclane.hosts.gitea.api import CALL_SECONDS
from gclane.hosts.gitea.layout import Layout
from gclane.util.errors import Refused

_EVERY_INTERFACE = {"0.0.0.0": "127.0.0.1", "::": "[::1]"}


def find_address(layout: Layout) -> str:
    """The first of its addresses at which this Gitea answers. No token is sent."""
    addresses = list(dict.fromkeys(_addresses(layout)))
    for address in addresses:
        if answers(address, layout):
            return address
    tried = " or ".join(addresses) or "any address that its app.ini gives"
    raise Refused(f"Gitea does not answer at {tried}.", "Start it, or set gitea_url to where it listens.")


def require_same_gitea(address: str, layout: Layout | None) -> None:
    """Refuse an address at which another Gitea answers than that of this app.ini."""
    if layout and not answers(address, layout) and answers(address, None):
        cause = f"The Gitea at {address} does not have the ROOT_URL that {layout.app_ini} gives."
        raise Refused(cause, "Correct gitea_url, or restart Gitea if that file has changed.")


def answers(address: str, layout: Layout | None) -> bool:
    """Whether a Gitea is there, and does not give its own address as another than this app.ini does."""
    # With auto, it may give whichever address it was asked at.
    is_fixed = layout and layout.ini.get("server", "PUBLIC_URL_DETECTION") != "auto"
    root_url = _root_url(layout) if layout and is_fixed else ""
    with (
        suppress(httpx.HTTPError, httpx.InvalidURL, ValueError, KeyError, TypeError),
        httpx.Client(base_url=address, trust_env=False, timeout=CALL_SECONDS / 4) as client,
    ):
        client.get("/api/healthz").json()["status"]
        about = client.get("/.well-known/openid-configuration")
        if not (root_url and about.is_success):  # with OAuth2 turned off, there is no such page
            return True
        return httpx.URL(about.json()["authorization_endpoint"]).netloc == httpx.URL(root_url).netloc
    return False


def _addresses(layout: Layout) -> Iterator[str]:
    """Its own port first, which needs no proxy. A container's may be published as another, or not at all."""
    ini = layout.ini
    if (protocol := ini.get("server", "PROTOCOL", "http")) in ("http", "https"):
        host = ini.get("server", "HTTP_ADDR", "0.0.0.0").strip("[]")
        host = _EVERY_INTERFACE.get(host, f"[{host}]" if ":" in host else host)
        yield f"{protocol}://{host}:{ini.get('server', 'HTTP_PORT', '3000')}"
    if public := _root_url(layout):
        yield public.rstrip("/")


def _root_url(layout: Layout) -> str:
    """Its ROOT_URL. Empty if that refers to keys for which only Gitea has the defaults."""
    url = layout.ini.get("server", "ROOT_URL")
    return "" if "%(" in url else url
