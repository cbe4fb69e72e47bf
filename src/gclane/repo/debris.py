"""What Git leaves behind when it is killed, and how old that must be before nobody can still own it."""

import re
from collections.abc import Iterator

from gclane.util.fs import Listing, read_start
from gclane.util.units import DAY, HOUR
from gclane.util.usage import walk

# Git holds a lock for milliseconds, or while a hook runs.
STALE_LOCK = HOUR
# A temporary file is written to all the time, but a packer may think for hours between writes.
STALE_TEMPORARY = DAY
# A quarantine sits untouched for as long as a pre-receive hook takes.
STALE_QUARANTINE = 3 * DAY
# A .keep that a push wrote is removed when the push ends; a week leaves no doubt.
STALE_KEEP = 7 * DAY
# Git makes a ref's folder a moment before it writes the ref.
STALE_REF_FOLDER = DAY

STAGED = ".tmp-gclane-"  # our own, so whoever holds the gc locks knows them to be dead
QUARANTINE = re.compile(r"tmp_objdir-.*|incoming-.{6}")
SIDECARS = (".idx", ".rev", ".bitmap", ".mtimes", ".promisor")

# By folder. Not here: index.lock, which lasts while somebody writes a commit message, and the gc's own locks.
_RULES = {
    folder: [(re.compile(pattern), age) for pattern, age in rules.items()]
    for folder, rules in {
        "": {
            r"(config|shallow|packed-refs|gc\.log|[A-Z_]*HEAD)\.lock|packed-refs\.new": STALE_LOCK,
            r"shallow_.{6}|gc\.log": STALE_TEMPORARY,
        },
        "info": {r"refs_.{6}": STALE_TEMPORARY},
        "reftable": {r".*\.lock": STALE_LOCK, r".*\.(temp|ref)\..{6}|tmp_table_.*": STALE_TEMPORARY},
        "objects": {
            QUARANTINE.pattern: STALE_QUARANTINE,
            r"tmp_obj_.*": STALE_TEMPORARY,
            r"(incoming|insert)_\d+\.(pack|idx)|noz\d+\.tmp": STALE_QUARANTINE,  # JGit's
        },
        "objects/info": {r"commit-graph\.lock": STALE_LOCK, r"tmp_.*|packs_.{6}": STALE_TEMPORARY},
        "objects/info/commit-graphs": {r".*\.lock": STALE_LOCK, r"tmp_.*": STALE_TEMPORARY},
        "objects/pack": {
            re.escape(STAGED) + ".*": -DAY,
            r"multi-pack-index\.lock": STALE_LOCK,
            r"tmp_.*|\.tmp-.*": STALE_TEMPORARY,
            r"gc_\d+\.\w+_tmp": STALE_TEMPORARY,  # JGit's
        },
    }.items()
}
_SUSPECT = {
    folder: re.compile("|".join(pattern.pattern for pattern, _ in rules)) for folder, rules in _RULES.items()
}
DEBRIS_FOLDERS = tuple(_RULES)


def is_stale(path: str, age: float, now: float) -> bool:
    """Whether a path exists, and nothing at or below it has changed for `age` seconds."""
    times = [status.st_mtime for status in walk(path)]
    return bool(times) and max(times) < now - age


def debris_in(folder: str, entries: Listing, now: float) -> Iterator[str]:
    """The paths of the stale leftovers in one of `DEBRIS_FOLDERS`."""
    for name in filter(_SUSPECT[folder].fullmatch, entries):
        age = next(age for pattern, age in _RULES[folder] if pattern.fullmatch(name))
        if is_stale(entries[name].path, age, now):
            yield entries[name].path


def is_abandoned_keep(path: str, now: float) -> bool:
    """Whether a .keep is a transfer's and has gone stale. An operator's .keep stays for ever."""
    return is_stale(path, STALE_KEEP, now) and is_transfer_keep(path)


def is_transfer_keep(path: str) -> bool:
    """Whether a push or a fetch wrote this .keep."""
    return bool(re.match(rb"(receive|fetch)-pack \d+ on ", read_start(path, 64)))
