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
        if answers(address, layout.ini.get("server", "ROOT_URL")):
            return address
    tried = " or ".join(addresses) or "any address that its app.ini gives"
    raise Refused(f"Gitea does not answer at {tried}.", "Start it, or set gitea_url to where it listens.")


def answers(address: str, root_url: str = "") -> bool:
    """Whether a Gitea is there, and does not give its own address as another than `root_url`."""
    with (
        suppress(httpx.HTTPError, httpx.InvalidURL, ValueError, KeyError, TypeError),
        httpx.Client(base_url=address, trust_env=False, timeout=CALL_SECONDS / 4) as client,
    ):
        client.get("/api/healthz").json()["status"]
        about = client.get("/.well-known/openid-configuration")
        own = about.json()["issuer"] if root_url and about.is_success else address
        return httpx.URL(own).netloc in (httpx.URL(root_url).netloc, httpx.URL(address).netloc)
    return False


def _addresses(layout: Layout) -> Iterator[str]:
    """Its own port first, which needs no proxy. A container's may be published as another, or not at all."""
    ini = layout.ini
    if (protocol := ini.get("server", "PROTOCOL", "http")) in ("http", "https"):
        host = ini.get("server", "HTTP_ADDR", "0.0.0.0").strip("[]")
        host = _EVERY_INTERFACE.get(host, f"[{host}]" if ":" in host else host)
        yield f"{protocol}://{host}:{ini.get('server', 'HTTP_PORT', '3000')}"
    if public := ini.get("server", "ROOT_URL"):
        yield public.rstrip("/")
