"""What is still known of a ref whose stored value is lost: its reflog, the record, and the source.

A value is used only if its object is in the repository already.
"""

import operator
import os
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress

from gclane.git import queries
from gclane.git.formats.packindex import tail
from gclane.git.formats.refs import Refs, parse_listing
from gclane.maintenance.integrity.skeleton import is_valid_head
from gclane.repo.record import files as record
from gclane.repo.record.losses import read_losses
from gclane.repo.record.seen import read_seen
from gclane.repo.refs.listing import list_refs
from gclane.repo.refs.roots import unfit_tips
from gclane.repo.repository import Repository
from gclane.repo.root.names import name_of
from gclane.util.errors import JobFailure
from gclane.util.fs import modified
from gclane.util.text import some_of

# See git-check-ref-format(1).
REF_NAME = r"refs/(?!.*(?:\.\.|//|/\.|@\{|\.lock$|\.$))[^\0-\x20\x7f~^:?*\[\\]*[^\0-\x20\x7f~^:?*\[\\/]"
# Two unrelated ids agree in so many places less than once in a billion times.
SAME_DIGITS = 24


class KnownRefs:
    """What the reflogs, the record and the source know of a repository's refs."""

    def __init__(self, repo: Repository, from_source: Refs, source_head: bytes) -> None:
        self._repo = repo
        self.id = re.compile(f"[0-9a-f]{{{2 * repo.config.id_length}}}")
        checked, self.symbolic = parse_listing(record.read(repo.git_dir, "refs"))
        seen = read_seen(repo.git_dir)
        # The last look is never older than the last check.
        self._lists = [checked if seen.refs is None else seen.refs, from_source]
        self._earlier = [*reversed(seen.earlier), *checked.items()]  # newest first
        self.vanished = seen.vanished
        self.no_commits = set[str]()  # branches that name some other object
        with suppress(JobFailure):  # the refs cannot be listed yet
            unfit = unfit_tips(repo.git, {name: id for name, id in list_refs(repo).items() if id})
            self.no_commits = {name for name, type in unfit.items() if type != "missing"}
        self.has_guessed = False  # it was asked for refs that neither a reflog nor the record knows
        self._heads = [record.read(repo.git_dir, "HEAD"), source_head]

    @property
    def names(self) -> set[str]:
        """The refs that the record or the source knows, apart from symbolic ones."""
        return set().union(*self._lists).difference(self.symbolic)

    @property
    def recorded(self) -> Refs:
        """The refs as the record last saw them."""
        return self._lists[0]

    def missing_tips(self, names: Iterable[str]) -> set[str]:
        """The newest known values of these refs that are not in the repository."""
        tips = {id for name in names for id in self._values(name)[:1]}
        return queries.absent(self._repo.git, tips) if tips else set()

    def head(self, default: str) -> str:
        """What HEAD should hold: that of the record, else of the source, else the branch `default`."""
        usable = (
            os.fsdecode(each.strip())
            for each in self._heads
            if is_valid_head(each) and b".invalid" not in each
        )
        return next(usable, "ref: " + default)

    def newest(self, names: Iterable[str], readable: Mapping[str, str] = {}) -> Refs:
        """For each name, the first known value, unless a later one descends from it.

        A name whose last value is missing gets none: an older one would hide that work is lost.
        """
        values = {name: self._values(name, readable) for name in names if re.fullmatch(REF_NAME, name)}
        gone = queries.absent(self._repo.git, {id for ids in values.values() for id in ids})
        newest: Refs = {}
        for name, ids in values.items():
            if self._last_value(name) in gone:
                continue
            for id in (id for id in ids if id not in gone):
                if name not in newest or queries.is_ancestor(self._repo.git, newest[name], id):
                    newest[name] = id
        self.has_guessed |= not all(map(self._last_value, newest))
        return self._noted({name: id for name, id in newest.items() if readable.get(name) != id})

    def corrected(self, dangling: Mapping[str, str]) -> Refs:
        """For refs to an object that is nowhere: the known value that has nearly the same digits."""
        return self._noted(
            {
                name: id
                for name, held in dangling.items()
                for id in self._values(name)
                if sum(map(operator.eq, id, held)) >= SAME_DIGITS and not queries.absent(self._repo.git, [id])
            }
        )

    def every_value(self, name: str) -> list[str]:
        """Every id that the ref is known to have held."""
        earlier = (id for each, id in self._earlier if each == name and self.id.fullmatch(id))
        return [*self._values(name), *earlier]

    def note_those_gone_back(self) -> None:
        """If refs have vanished, add a note on those that were force-pushed since the last sound check.

        While a branch is missing, Git takes any push to it, also from a clone that is behind.
        """
        git_dir = self._repo.git_dir
        last_sound = modified(f"{git_dir}/{record.RECORD}/refs")
        moved = (loss for loss in read_losses(git_dir)[1] if not loss.deleted and loss.at >= last_sound)
        if self.vanished and (names := sorted({name_of(loss.ref) for loss in moved})):
            self._repo.note(
                "went-back",
                "these refs have gone back, perhaps by a push while they were missing, and were left so: "
                f"{some_of(names)}; gclane lost lists their earlier tips",
            )

    def _last_value(self, name: str) -> str:
        """The ref's last id, by its reflog or else by the record. Empty if neither knows it."""
        log = f"{self._repo.git_dir}/logs/{name}"
        last_entry = os.fsdecode(b"".join(tail(log, 4096).splitlines()[-1:])) if os.path.isfile(log) else ""
        return "".join(self.id.findall(last_entry)[1:2]) or self.recorded.get(name, "")

    def _values(self, name: str, readable: Mapping[str, str] = {}) -> list[str]:
        """The ids that the ref may hold, the most trusted first."""
        values = (self._last_value(name), *(each.get(name) for each in (readable, *self._lists)))
        return [id for id in dict.fromkeys(values) if id and self.id.fullmatch(id)]

    def _noted(self, refs: Refs) -> Refs:
        """Return `refs`, after adding a note that asks the admin to check them."""
        if listed := [f"{name_of(name)} at {id[:12]}" for name, id in refs.items()]:
            self._repo.note(
                "refs", f"check that these restored refs are the newest: {some_of(sorted(listed))}"
            )
        return refs
