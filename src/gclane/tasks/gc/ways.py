"""The gc's ways of getting space back, over the whole box."""

import os
import shutil
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from gclane.hosts.opening import open_repository
from gclane.maintenance.dating import with_doubts
from gclane.maintenance.integrity.verdict import diagnosing
from gclane.maintenance.reflogs import note_reflog_hold
from gclane.maintenance.space import WORTH_SAYING, freed_by_removing, pack_files
from gclane.maintenance.ways import Tally
from gclane.queue.kind import Context
from gclane.repo.policy import SAFE_GRACE, most_cautious
from gclane.repo.repository import Repository
from gclane.repo.root.names import account_of, matches, name_of
from gclane.repo.root.walk import RootWalk
from gclane.repo.survey import LIMBO
from gclane.tasks.gc.estimate import Model
from gclane.tasks.gc.expiry import empty_limbo
from gclane.tasks.gc.forecast import forecast
from gclane.tasks.gc.order import GcOrder
from gclane.tasks.gc.preview import fresh_deltas, starting_state
from gclane.tasks.gc.run import run_gc
from gclane.tasks.gc.shared import SharedPack, SharedPacks
from gclane.tasks.gc.state import GcState
from gclane.tasks.gc.unreachable import Garbage
from gclane.tasks.task import TaskEnv
from gclane.util.errors import JobFailure, Note
from gclane.util.fs import status_of
from gclane.util.units import MIB, show_size
from gclane.util.usage import Usage, on_disk


class GcWays:
    def __init__(self, env: TaskEnv, tally: Tally, context: Context) -> None:
        self._env, self._tally, self._context = env, tally, context
        self._policy = most_cautious(env.settings, None, context.retentions)
        # By way, how many links to each hard-linked file it would remove. The file goes with the last.
        self._links = {
            code: Counter[tuple[int, int, int, int]]() for code in ("limbo", "unreachable", "just-lost")
        }

    def count(self) -> None:
        shared, shared_without_reflogs = SharedPacks(), SharedPacks(without_reflogs=True)
        for name in self._repositories():
            with self._failing_alone(name), open_repository(name, self._policy, self._context) as repo:
                state = starting_state(repo, GcOrder(name), thorough=True)
                self._tally.add("gc", name, max(0, forecast(Model(repo.git_dir, state)).frees))
                if Usage.of(repo.objects + "/", repo.limbo).total > WORTH_SAYING:
                    repo.begin("measure")
                    self._tally.add("recompress", name, _recompressing(repo, state))
                    self._count_garbage(repo, state := with_doubts(repo, state, will_expire=True))
                    if not state.protections:
                        shared.look_at(repo, state, state.now)
                        shared_without_reflogs.look_at(repo, state, state.now)
        for pack, gain in shared_without_reflogs.gains_over(shared):
            self._tally.add("shared-reflogs", _family_of(pack), gain)
            forks = ", ".join(sorted(pack.forks))
            self._tally.notes.append(
                Note("reflogs", f"Reflogs hold {show_size(gain)} in the pack of {forks}")
            )
        for pack in shared.worth_rewriting():
            self._tally.add("shared-garbage", place := _family_of(pack), pack.frees)
            self._note_room_needed(place, pack.room, shutil.disk_usage(self._policy.root or "/").free)
        counted = 0
        for code, links in self._links.items():
            size = sum(size for (*_, size, count), seen in links.items() if seen == count)
            self._tally.add(code, "files that forks share", size - (counted if code == "just-lost" else 0))
            counted = size

    def _count_garbage(self, repo: Repository, state: GcState) -> None:
        # What is due in limbo is the gc's.
        waiting = [
            pack for pack in state.survey.limbo if state.protections or pack not in state.expired_limbo
        ]
        files = {"limbo": list(pack_files(pack.stem for pack in waiting))}
        sizes = {"limbo": freed_by_removing(files["limbo"])}
        if not (state.partial or state.survey.health.damage):
            garbage, counted = Garbage(repo, state), 0
            for code, grace in (("unreachable", SAFE_GRACE), ("just-lost", 0)):
                holdings = garbage.older_than(state.now - max(grace, state.config.own_grace))
                size, files[code] = garbage.bytes_of(holdings), list(garbage.files_of(holdings))
                sizes[code], counted = size - counted, size
            room = max((each.room(through_limbo=False) for each in holdings), default=0)
            if not state.protections:
                self._note_room_needed(repo.name, room, state.free)
            note_reflog_hold(repo, state.survey)
            sizes["reflogs"] = state.survey.reflog_hold.size
        if not state.protections:
            for code, size in sizes.items():
                self._tally.add(code, repo.name, size)
            for code, paths in files.items():
                linked = (each for each in map(status_of, paths) if each and each.st_nlink > 1)
                self._links[code].update(
                    (each.st_dev, each.st_ino, on_disk(each), each.st_nlink) for each in linked
                )
        elif (size := sum(sizes.values())) > WORTH_SAYING:
            why = state.protections[0]
            self._tally.notes.append(Note(why.code, f"{repo.name} keeps {show_size(size)}: {why.message}"))

    def _note_room_needed(self, place: str, room: int, free: int) -> None:
        if room > self._policy.spare_of(free):
            needed = show_size(self._policy.free_needed_for(room))
            self._tally.notes.append(
                Note("no-room", f"To delete all that is unreachable in {place}, {needed} must be free first")
            )

    def delete_shared_garbage(self, before: float) -> None:
        """Write each shared pack again without what no fork reached by then, and delete the old one."""
        shared, git_dirs = SharedPacks(), self._repositories()
        for name in git_dirs:
            with self._failing_alone(name), open_repository(name, self._policy, self._context) as repo:
                if any(pack.stays_shared for pack in repo.survey().packs):
                    state = with_doubts(
                        repo, starting_state(repo, GcOrder(name), thorough=True), will_expire=True
                    )
                    if not state.protections:
                        shared.look_at(repo, state, before)
        for pack in shared.worth_rewriting():
            folders, moved = [git_dirs[name] for name in pack.forks], []
            usage = Usage.of(*folders)
            with self._failing_alone(_family_of(pack)):
                for name in pack.forks:
                    with open_repository(name, self._policy, self._context) as repo, repo.locked():
                        pack.move_to_limbo(repo)
                    moved.append(name)
            # A gc empties limbo, and takes the other lost work, which may have needed what has gone.
            for name in moved:
                with self._failing_alone(name), diagnosing(name, self._policy, self._context):
                    order = GcOrder(name, grace=max(0, int(time.time() - before)), await_refs=True)
                    run_gc(order, self._context, self._policy)
                self._env.refresh(name)
            self._tally.add("shared-garbage", _family_of(pack), usage.freed_by(Usage.of(*folders)))

    def run_gcs(self, *, full: bool) -> None:
        """Run each gc that frees something, starting with what frees most for the least room."""
        gains, git_dirs = {}, self._repositories()
        for name in git_dirs:
            with self._failing_alone(name), open_repository(name, self._policy, self._context) as repo:
                state = starting_state(repo, GcOrder(name))
                found = forecast(Model(repo.git_dir, state))
                if (frees := _recompressing(repo, state) if full else found.frees) > 0:
                    gains[name] = frees / (found.room + MIB)
        for name in sorted(gains, key=lambda name: -gains[name]):
            with (
                self._counting(name, git_dirs[name], "recompress" if full else "gc"),
                diagnosing(name, self._policy, self._context),
            ):
                run_gc(GcOrder(name, full), self._context, self._policy)
        if gains and (stale := self._env.host.sizes_changed()):
            self._tally.notes.append(stale)

    def empty_limbo(self, before: float) -> None:
        """Delete what had entered limbo by then, after the checks that a gc makes."""
        for name, git_dir in self._repositories().items():
            if not os.path.isdir(f"{git_dir}/{LIMBO}"):
                continue
            with (
                self._counting(name, git_dir, "limbo"),
                open_repository(name, self._policy, self._context) as repo,
            ):
                with repo.locked():
                    state = GcState.of(repo)
                    state = replace(state, now=before, policy=replace(state.policy, limbo=0))
                    if state.expired_limbo and not state.protections:
                        empty_limbo(repo, state, [])
                if any(pack.since <= before for pack in repo.survey().limbo):
                    why = [*state.protections, *repo.notes]
                    self._tally.fell_short(name, f"its limbo stays; {why[0].message if why else 'ask again'}")

    def _repositories(self) -> dict[str, str]:
        """The Git folders by name, apart from excluded repositories and locked accounts'."""
        settings = self._env.settings
        walk = RootWalk(settings.root or "")
        found = {
            name: git_dir
            for name, git_dir in walk.repositories()
            if not (matches(name, settings.exclude) or self._env.lockouts.is_locked(account_of(name)))
        }
        for error in walk.unreadable:
            self._tally.fell_short(name_of(str(error.filename)), error.strerror)
        return found

    @contextmanager
    def _counting(self, name: str, git_dir: str, code: str) -> Iterator[None]:
        """Add what the work frees in a repository, also if it fails."""
        with self._failing_alone(name):
            before = Usage.of_repository(git_dir)
            try:
                yield
            finally:
                self._tally.add(code, name, before.freed_by(Usage.of_repository(git_dir)))
                self._env.refresh(name)

    @contextmanager
    def _failing_alone(self, name: str) -> Iterator[None]:
        try:
            yield
        except JobFailure as failure:
            self._context.check()
            self._tally.fell_short(name, failure)


def _family_of(pack: SharedPack) -> str:
    return f"the family of {min(pack.forks)}"


def _recompressing(repo: Repository, state: GcState) -> int:
    """What a full gc frees beyond an ordinary one by computing deltas afresh."""
    full = replace(state, full=True)
    if not (win := fresh_deltas(repo, full)):
        return 0
    return max(
        0, forecast(Model(repo.git_dir, full, win=win)).frees - forecast(Model(repo.git_dir, state)).frees
    )
