"""The fields of an order, from which its request is derived. It loads no pydantic, so a sweep starts fast."""

from dataclasses import MISSING, field
from typing import Any


def derived(default: Any) -> Any:
    """A field of an order that `order_for` sets, and that no request can give."""
    return field(default=default, compare=False, metadata={"derived": True})


def option(
    default: Any = MISSING, description: str | None = None, *, accepts: object = None, admin_only: str = ""
) -> Any:
    """A field of an order.

    `accepts` is the type that a request may give, if that is not the field's own. `admin_only` completes
    "Only an admin can ...", for a request that gives another value than the default.
    """
    return field(
        default=default, metadata={"description": description, "accepts": accepts, "admin_only": admin_only}
    )
