"""A survey of what a repository's folders hold. Starts no Git and writes nothing."""

import math
import os
import re
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import filterfalse
from typing import NamedTuple

from gclane.git.formats.graph import graph_files, graph_layers
from gclane.git.formats.midx import midx_packs
from gclane.git.formats.packindex import read_ages
from gclane.repo import debris
from gclane.repo.record.files import POINTERS, RECORD, has_recorded_pointers
from gclane.repo.record.health import HEALTH, UNSAVED_DAMAGE, Health, read_health
from gclane.repo.record.losses import GUARD, LOST, PACKED_LINK, SEEN, Event, Guard, read_events, read_guard
from gclane.repo.record.naming import NAMED
from gclane.repo.record.reflogs import REFLOGS, ReflogHold, read_reflog_hold
from gclane.repo.root.borrowers import lenders_of
from gclane.util.fs import Listing, listing, modified, read_start, status_of
from gclane.util.units import HOUR, MINUTE
from gclane.util.usage import walk

# gclane's own files in a Git folder.
LIMBO = "gclane-limbo"
UNCHECKED = "unchecked"  # in limbo, from when a pack enters until the repository is known to do without it
ARRIVING = "arriving"  # in limbo, the stem of a pack that is being added and is still in its old place
CHECKED_TIPS = "checked-tips"  # in limbo: ref tips that are known to need nothing in it, dated when listed
LOCKS_LEFT = "gclane-locks-left"  # a step that began then may have left ref locks, before this was made
GARBAGE_MEASURED = "gclane-looked"  # when garbage was last measured
EXPIRED = "gclane-expired"  # when cruft or limbo that had come of age was last acted on

# In the record.
FORK_UNCHECKED, FIRST_LOCKED, LAST_LOCKED = "fork-unchecked", "first-locked", "last-locked"
GARBAGE_SEEN = "garbage-seen"

FAN_OUTS = frozenset(f"{number:02x}" for number in range(256))
LOOSE_NAME = re.compile(r"[0-9a-f]{38}|[0-9a-f]{62}")
# Fewer fan-out folders than this means under 400 loose objects, so a sweep need not open them.
SPARSE_FAN_OUTS = 200
BLOCK = 4096
# Fan-out folders whose age a sweep reads. A push touches so many only if it is large.
DATED = 8
# A sweep stops counting refs or loose objects here, well past every threshold.
ENOUGH = 5000
# Below this, a private copy of a hard-linked pack costs less than looking into one more pack.
WORTH_SHARING = 100_000
# A quarantine untouched for longer is taken for a dead push when deciding whether to wait.
PUSH_SECONDS = HOUR
_NEVER_PACKED = re.compile(r".*/refs/(bisect|worktree|rewritten)/.*|.*/HEAD")


class Pack(NamedTuple):
    """A pack in objects/pack, as its files show it."""

    stem: str  # its path without a suffix
    size: int
    objects: int  # estimated from the size of the index
    written: float = 0  # the index's mtime; the pack's own is raised whenever Git wants an object again
    relinked: float = 0  # the pack's ctime, which also moves when a fork lets go of it
    kept: bool = False
    promisor: bool = False
    bitmap: bool = False
    shared: bool = False  # hard-linked, as Gitea's forks are
    in_midx: bool = False
    ages: frozenset[int] | None = None  # the distinct mtimes in a cruft pack

    @property
    def cruft(self) -> bool:
        return self.ages is not None

    @property
    def stays_shared(self) -> bool:
        """Whether it is hard-linked, and large enough for that to be worth keeping."""
        return self.shared and self.size > WORTH_SHARING

    @property
    def name(self) -> str:
        return os.path.basename(self.stem) + ".pack"


class LimboPack(NamedTuple):
    """A pack in limbo."""

    stem: str
    size: int
    since: float
    has_index: bool = True


@dataclass
class Survey:
    """What a repository's folders held at one moment."""

    packs: list[Pack] = field(default_factory=list)
    loose: int = 0
    loose_since: float = math.inf
    loose_refs: int = 0
    has_refs: bool = False
    refs_changed: float = 0  # no object can have become unreachable later than this
    oldest_reflog: float = math.inf
    reflog_bytes: int = 0  # so that two surveys differ when a reflog was expired
    debris: list[str] = field(default_factory=list)
    empty_ref_folders: list[str] = field(default_factory=list)
    unindexed: list[str] = field(default_factory=list)  # packs that lost their index
    packless: list[str] = field(default_factory=list)  # indexes that lost their pack
    young_ref_locks: list[str] = field(default_factory=list)
    gc_locked: bool = field(default=False, compare=False)
    reftable: bool = False
    midx_bitmap: bool = False
    graph_written: float = 0
    server_info_written: float | None = None  # None unless it is served over dumb HTTP
    borrows: bool = False
    cut_history: bool = False  # shallow, or grafted
    grafted: bool = False
    limbo: list[LimboPack] = field(default_factory=list)
    limbo_unchecked: bool = False  # it takes a walk of the whole history to know that no ref needs limbo
    moved_since_limbo_check: bool = field(default=False, compare=False)
    refs_outside: bool = False  # symlinks lead to them, so their mtimes are not seen
    health: Health = field(default=Health(), compare=False)
    events: tuple[Event, ...] = field(default=(), compare=False)  # in which refs were lost
    guard: Guard = field(default=Guard(), compare=False)
    fork_unchecked: bool = False  # it was copied during its parent's gc, and may lack objects
    refs_unseen: bool = field(default=True, compare=False)  # they may differ from the record
    uses_lfs: bool = field(default=False, compare=False)  # it has a store, or is known to have pointers
    pointers_unseen: bool = field(default=True, compare=False)  # refs have moved since the last search
    garbage_measured_at: float = field(default=0, compare=False)
    garbage_seen_at: float = field(default=0, compare=False)
    reflog_hold: ReflogHold = field(default=ReflogHold(), compare=False)
    expired: float = field(default=0, compare=False)

    @property
    def own_bytes(self) -> int:
        """What a full repack would give up, for the pack that it writes."""
        return sum(pack.size for pack in self.packs if not (pack.kept or pack.shared or pack.cruft))


def take_survey(git_dir: str, now: float, *, thorough: bool = True) -> Survey:
    """Survey a Git folder.

    A sweep's survey is not `thorough`: it estimates loose objects, and skips what only a job needs.
    """
    survey = Survey()
    folders = _list_folders(git_dir, thorough)
    for folder, entries in folders.items():
        if entries:
            survey.debris += debris.debris_in(folder, entries, now)
    top, objects = folders[""], folders["objects"]

    _survey_packs(survey, folders["objects/pack"], now)
    _survey_loose(survey, objects, now, thorough)
    _survey_refs(survey, git_dir, top, folders["reftable"], now, thorough or LIMBO in top)
    survey.garbage_measured_at = _stamped(top, GARBAGE_MEASURED, now)
    survey.expired = _stamped(top, EXPIRED, now)
    survey.gc_locked = (
        "gc.pid" in top or "gc.pid.lock" in top or LOCKS_LEFT in top or "maintenance.lock" in objects
    )
    if RECORD in top:
        _survey_record(survey, git_dir, top, now)
        if thorough and survey.reflog_bytes < survey.reflog_hold.log_bytes:
            survey.reflog_hold = ReflogHold()
    if LIMBO in top:
        _survey_limbo(survey, listing(top[LIMBO].path), now)
    if thorough:
        _survey_for_job(survey, git_dir, folders)
    return survey


def _list_folders(git_dir: str, thorough: bool) -> dict[str, Listing]:
    """The entries of each of `DEBRIS_FOLDERS`. One that is missing, or that a sweep skips, has none."""
    folders = {"": listing(git_dir)}
    for folder in debris.DEBRIS_FOLDERS[1:]:
        parent, _, name = folder.rpartition("/")
        wanted = name in folders[parent] and (thorough or name in ("objects", "pack", "reftable"))
        folders[folder] = listing(f"{git_dir}/{folder}") if wanted else {}
    return folders


def _survey_limbo(survey: Survey, in_limbo: Listing, now: float) -> None:
    """Add limbo's packs, and whether the refs are known to do without them."""
    for name in sorted(in_limbo):
        is_pack = name.endswith(".pack") and not name.startswith(ARRIVING)
        if is_pack and (status := status_of(in_limbo[name].path)):
            stem = in_limbo[name].path.removesuffix(".pack")
            has_index = name.removesuffix(".pack") + ".idx" in in_limbo
            survey.limbo.append(LimboPack(stem, status.st_size, status.st_mtime, has_index))
    survey.limbo_unchecked = UNCHECKED in in_limbo or bool(survey.limbo and CHECKED_TIPS not in in_limbo)
    survey.limbo_unchecked |= not FAN_OUTS.isdisjoint(in_limbo)  # loose objects stay only until a check
    survey.moved_since_limbo_check = survey.refs_changed >= _stamped(in_limbo, CHECKED_TIPS, now)


def _survey_for_job(survey: Survey, git_dir: str, folders: dict[str, Listing]) -> None:
    """Add what only a job needs: ref storage, alternates, cut history, commit graph and dumb HTTP's lists."""
    top, info = folders[""], folders["objects/info"]
    survey.reftable = "reftable" in top
    survey.borrows = "alternates" in info and bool(read_start(info["alternates"].path, 4096).strip())
    if is_graph_chain_broken(git_dir + "/objects"):  # every clone would warn of it
        survey.debris.append(graph_files(git_dir)[1])
    survey.grafted = "grafts" in folders["info"]
    survey.cut_history = "shallow" in top or survey.grafted
    survey.graph_written = max(map(modified, graph_files(git_dir)))
    if "refs" in folders["info"] or "packs" in info:
        survey.server_info_written = min(map(modified, server_info_files(git_dir)))


def _survey_record(survey: Survey, git_dir: str, top: Listing, now: float) -> None:
    """Add what the record holds, and whether the refs may have changed since it last saw them."""
    with suppress(PermissionError):
        files = listing(f"{git_dir}/{RECORD}")
        if HEALTH in files or UNSAVED_DAMAGE in files:
            survey.health = read_health(git_dir)
        if LOST in files:
            survey.events = read_events(git_dir)
        if GUARD in files:
            survey.guard = read_guard(git_dir)
        if REFLOGS in files:
            survey.reflog_hold = read_reflog_hold(git_dir)
        survey.garbage_seen_at = _stamped(files, GARBAGE_SEEN, now)
        survey.fork_unchecked = FORK_UNCHECKED in files
        survey.uses_lfs = "lfs" in top or (POINTERS in files and has_recorded_pointers(git_dir))
        survey.pointers_unseen = survey.refs_changed >= _stamped(files, POINTERS, now)
        changed = survey.refs_changed
        if PACKED_LINK in files:  # a packed-refs that is removed or overwritten need not move an mtime
            packed = status_of(top["packed-refs"].path) if "packed-refs" in top else None
            changed = max(changed, packed.st_ctime) if packed else math.inf
        is_named = any(name.startswith(NAMED) for name in files)
        survey.refs_unseen = (
            changed >= _stamped(files, SEEN, now) or survey.loose_refs > ENOUGH or not is_named
        )


def _stamped(entries: Listing, name: str, now: float) -> float:
    """When one of our files was dated, or 0. A date in the future is a wrong clock's, and says nothing."""
    moment = modified(entries[name].path) if name in entries else 0
    return moment if moment <= now + MINUTE else 0  # `now` is read before a survey, which takes a while


def is_pushing(objects_dir: str) -> bool:
    """Whether a push seems to be under way.

    A push shows as a quarantine, and then, if it came as a pack, as a .keep until its refs have moved.
    """
    signs = [entry.path for name, entry in listing(objects_dir).items() if debris.QUARANTINE.fullmatch(name)]
    keeps = (entry.path for name, entry in listing(objects_dir + "/pack").items() if name.endswith(".keep"))
    signs += filter(debris.is_transfer_keep, keeps)
    return not all(debris.is_stale(path, PUSH_SECONDS, time.time()) for path in signs)


def is_graph_chain_broken(objects: str) -> bool:
    """Whether the commit-graph chain names no layer, or one that is missing here and in every lender."""
    if not os.path.exists(objects + "/info/commit-graphs/commit-graph-chain"):
        return False
    folders = [objects, *lenders_of(objects)]
    while True:
        layers = graph_layers(objects)
        paths = ([f"{folder}/info/commit-graphs/{layer}" for folder in folders] for layer in layers)
        is_whole = bool(layers) and all(any(map(os.path.exists, places)) for places in paths)
        if is_whole or layers == graph_layers(objects):  # or a fetch has just written another
            return not is_whole


def server_info_files(git_dir: str) -> tuple[str, str]:
    """The paths of the two lists that dumb HTTP clients read."""
    return f"{git_dir}/info/refs", f"{git_dir}/objects/info/packs"


def packs_in(objects_dir: str, now: float) -> list[Pack]:
    survey = Survey()
    _survey_packs(survey, listing(objects_dir + "/pack"), now)
    return survey.packs


def _survey_packs(survey: Survey, files: Listing, now: float) -> None:
    """Add the packs in objects/pack, and the files there that are incomplete or stale."""
    midx = midx_packs(files["multi-pack-index"].path) if "multi-pack-index" in files else frozenset()
    for name in sorted(files):
        stem, dot, suffix = name.rpartition(".")
        path = files[name].path
        if name.startswith((".tmp-", "tmp_")):
            continue
        if name.startswith("multi-pack-index"):
            survey.midx_bitmap |= suffix == "bitmap" and bool(midx)
        elif suffix == "keep" and debris.is_abandoned_keep(path, now):
            survey.debris.append(path)
        elif stem + ".pack" not in files:
            if suffix == "idx":
                survey.packless.append(path)
            if dot + suffix in debris.SIDECARS and debris.is_stale(path, debris.STALE_LOCK, now):
                survey.debris.append(path)
        elif suffix == "pack" and stem + ".idx" not in files:
            if debris.is_stale(path, debris.STALE_TEMPORARY, now):
                survey.unindexed.append(path[:-5])
        elif suffix == "pack":
            with suppress(FileNotFoundError):
                pack, index = files[name].stat(), files[stem + ".idx"].stat()
                survey.packs.append(
                    Pack(
                        stem=path[:-5],
                        size=pack.st_size,
                        objects=max(1, (index.st_size - 1072) // 28),  # a header, then 28 bytes each
                        written=index.st_mtime,
                        relinked=pack.st_ctime,
                        kept=stem + ".keep" in files or files[name].is_symlink(),
                        promisor=stem + ".promisor" in files,
                        bitmap=stem + ".bitmap" in files,
                        shared=pack.st_nlink > 1,
                        in_midx=stem + ".idx" in midx,
                        ages=frozenset(read_ages(path[:-5])) if stem + ".mtimes" in files else None,
                    )
                )


def _survey_loose(survey: Survey, objects: Listing, now: float, thorough: bool) -> None:
    """Count and date the loose objects, and add the stale temporary files among them."""
    fan_outs = sorted(FAN_OUTS.intersection(objects))
    if not thorough:  # a few folders tell whether there are loose objects that have lain for days
        survey.loose_since = min(
            (modified(objects[name].path) or now for name in fan_outs[:DATED]), default=math.inf
        )
    if not thorough and len(fan_outs) < SPARSE_FAN_OUTS:
        survey.loose = round(-256 * math.log1p(-len(fan_outs) / 256))  # ids fall into folders at random
        return
    for counted, fan_out in enumerate(fan_outs, start=1):
        folder = objects[fan_out].path
        with suppress(FileNotFoundError, NotADirectoryError):
            names = os.listdir(folder)
            strays = list(filterfalse(LOOSE_NAME.fullmatch, names))
            survey.loose += len(names) - len(strays)
            if thorough and len(names) > len(strays):
                survey.loose_since = min(survey.loose_since, os.stat(folder).st_mtime)
            temporary = (f"{folder}/{name}" for name in strays if name.startswith("tmp_obj_"))
            survey.debris += (
                path for path in temporary if debris.is_stale(path, debris.STALE_TEMPORARY, now)
            )
        if not thorough and survey.loose > ENOUGH:
            survey.loose = survey.loose * len(fan_outs) // counted
            return


def _survey_refs(
    survey: Survey, git_dir: str, top: Listing, tables: Listing, now: float, thorough: bool
) -> None:
    """Count the loose refs, and find when refs last changed. Only a `thorough` survey reads reflogs."""
    changes = [modified(top[name].path) for name in ("packed-refs", "reftable") if name in top]
    if tables:
        survey.loose_refs = sum(name.endswith(".ref") for name in tables) - 1
    else:
        for entry in _ref_files(survey, git_dir + "/refs", now, changes):
            if not thorough:
                survey.loose_refs += 1
                if survey.loose_refs > ENOUGH:
                    break
            elif status := status_of(entry.path):
                changes.append(status.st_mtime)
                symbolic = status.st_size not in (41, 65) and read_start(entry.path, 4) == b"ref:"
                if not (symbolic or _NEVER_PACKED.fullmatch(entry.path[len(git_dir) :])):
                    survey.loose_refs += 1
    if thorough:
        for entry in _ref_files(survey, git_dir + "/logs", now, changes):
            if status := status_of(entry.path):
                changes.append(status.st_mtime)
                survey.reflog_bytes += status.st_size
                if first := re.search(rb"> (\d+) [-+]\d{4}", read_start(entry.path, 1024)):
                    survey.oldest_reflog = min(survey.oldest_reflog, int(first[1]))
        for name in ("HEAD", "index", "shallow", "reftable", "worktrees"):
            changes += (status.st_mtime for status in walk(f"{git_dir}/{name}"))
        stores = (top.get(name) for name in ("refs", "packed-refs", "reftable", "logs", "worktrees"))
        survey.refs_outside |= "commondir" in top or any(entry.is_symlink() for entry in stores if entry)
        packed = b" refs/" in read_start(git_dir + "/packed-refs", 512)
        survey.has_refs = bool(tables) or packed or survey.loose_refs > 0
    survey.refs_changed = max(changes, default=0)


def _ref_files(survey: Survey, top: str, now: float, changes: list[float]) -> Iterator[os.DirEntry[str]]:
    """The files of a tree of refs or logs. Its folders' mtimes, locks and empty folders are noted."""
    pending = [(top, 0)]
    while pending:
        folder, depth = pending.pop()
        entries = listing(folder)
        changes.append(modified(folder))
        # Depth 1 is refs/heads and its like, which stay.
        if not entries and depth > 1 and changes[-1] < now - debris.STALE_REF_FOLDER:
            survey.empty_ref_folders.append(folder)
        for name, entry in entries.items():
            if entry.is_dir(follow_symlinks=False):
                pending.append((entry.path, depth + 1))
            elif not name.endswith(".lock"):
                # Old Gits wrote a symbolic ref as a symlink to "refs/...".
                survey.refs_outside |= entry.is_symlink() and not os.readlink(entry.path).startswith("refs/")
                yield entry
            elif debris.is_stale(entry.path, debris.STALE_LOCK, now):
                survey.debris.append(entry.path)
            else:
                survey.young_ref_locks.append(entry.path)
