"""When a repository was last checked, and the damage that is known in it."""

import os
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass
from itertools import accumulate
from typing import NamedTuple

from gclane.repo.record.files import RECORD, read_json, write_json
from gclane.util.fs import remove, stamp
from gclane.util.text import printable
from gclane.util.units import MIB, MINUTE

HEALTH, UNSAVED_DAMAGE = "health.json", "unsaved-damage"
# Enough to recognise what is affected, in a job's error of a few lines.
MOST_LISTED = 10
# Of the refs that one finding affects. Its text has room for fewer, since three must fit a job's error.
MOST_REFS, REFS_TEXT_LENGTH = 300, 400
# Ten findings with their lists take less. A scan reads this file for every repository.
HEALTH_BYTES = MIB
_MAIN = ("HEAD", "refs/heads/main", "refs/heads/master")


@dataclass(frozen=True)
class Damage:
    """One finding of damage, with its remedy and what it affects."""

    code: str
    file: str  # below the Git folder; empty if no single file is at fault
    message: str
    remedy: str
    refs: tuple[str, ...] = ()  # those that it affects
    paths: tuple[str, ...] = ()  # some of them
    more_refs: int = 0  # how many did not fit in `refs`

    @classmethod
    def of_refs(
        cls, code: str, file: str, message: str, remedy: str, refs: Sequence[str], paths: Sequence[str] = ()
    ) -> "Damage":
        """A finding whose refs are cut to the number and length that are stored. The main branch is first."""
        ordered = sorted(refs, key=lambda ref: (ref not in _MAIN, not ref.startswith("refs/heads/")))
        listed = tuple(ref[-200:] for ref in ordered[:MOST_REFS])
        return cls(
            code, file, message, remedy, refs=listed, paths=tuple(paths), more_refs=len(refs) - len(listed)
        )

    def __str__(self) -> str:
        affects = []
        if self.refs:
            ends = accumulate(len(ref) + 2 for ref in self.refs)
            shown = self.refs[: sum(end <= REFS_TEXT_LENGTH for end in ends)]
            more = len(self.refs) - len(shown) + self.more_refs
            rest = f" and {more:,} more (see gclane repos --json)" if more else ""
            affects.append(f"It affects {', '.join(shown)}{rest}.")
        if self.paths:
            affects.append(f"Files that it affects include {', '.join(self.paths)}.")
        return " ".join((self.message, *affects))


class Health(NamedTuple):
    checked_at: float | None = None
    damage: tuple[Damage, ...] = ()


def read_health(git_dir: str) -> Health:
    """The recorded health, or an empty one.

    The repository's owner can write the file, so nothing in it is taken on trust.
    """
    health = _stored_health(git_dir)
    if not health.damage and os.path.lexists(f"{git_dir}/{RECORD}/{UNSAVED_DAMAGE}"):
        message = "Damage was found while the disk was too full to record what it is."
        return health._replace(damage=(Damage("unchecked", "", message, "gclane check names it again."),))
    return health


def _stored_health(git_dir: str) -> Health:
    stored = read_json(git_dir, HEALTH, HEALTH_BYTES)
    try:
        damage = tuple(_damage(**each) for each in stored["damage"][:MOST_LISTED])
        at = stored["checked_at"]
        return Health(at if at and 0 < at < time.time() + MINUTE else None, damage)
    except (KeyError, TypeError, AttributeError, ValueError, OverflowError):
        return Health()


def _damage(refs: list[str], paths: list[str], more_refs: int = 0, **texts: str) -> Damage:
    """A finding from its stored fields, with every text made printable."""
    shown = {key: printable(text) for key, text in texts.items()}
    return Damage(
        refs=tuple(map(printable, refs)),
        paths=tuple(map(printable, paths)),
        more_refs=int(more_refs),
        **shown,
    )


def write_health(git_dir: str, health: Health) -> None:
    """Record it. If that fails, damage still leaves a mark, which takes no room."""
    mark = f"{git_dir}/{RECORD}/{UNSAVED_DAMAGE}"
    try:
        write_json(
            git_dir, HEALTH, {"checked_at": health.checked_at, "damage": list(map(asdict, health.damage))}
        )
    except OSError:
        if health.damage:
            with suppress(OSError):
                stamp(mark, time.time())
        raise
    remove(mark)


def forget_health(git_dir: str) -> None:
    """End its mark of damage on a full disk, at the cost of the time of its last check."""
    for name in (HEALTH, UNSAVED_DAMAGE):
        remove(f"{git_dir}/{RECORD}/{name}")


def lacks_objects(health: Health) -> bool:
    """Whether the known damage includes missing or unreadable objects or LFS files."""
    return any(damage.code in ("missing", "object", "pack", "lfs") for damage in health.damage)
