"""The lenders that a borrower is known to have had. It may still need them when its alternates are lost."""

import os

from gclane.repo.record import files as record
from gclane.repo.record.files import RECORD
from gclane.util.fs import remove
from gclane.util.units import MIB

LENDERS = "lenders.json"


def remember_lenders(git_dir: str, lenders: list[str]) -> None:
    """Record the lenders.

    An empty list forgets them: pass it only once the repository is known to be whole.
    """
    if lenders:
        record.write_json(git_dir, LENDERS, {"lenders": lenders})
    else:
        remove(f"{git_dir}/{RECORD}/{LENDERS}")


def former_lenders(git_dir: str) -> list[str]:
    """Those of the remembered object folders that are still there."""
    stored = record.read_json(git_dir, LENDERS, MIB).get("lenders")
    return list(filter(os.path.isdir, map(str, stored))) if isinstance(stored, list) else []
