"""Restoring the refs of a damaged reftable. Tables cannot be edited, so a new stack is written."""

import os
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path

from gclane.git import queries
from gclane.git.formats.ids import as_lines
from gclane.git.formats.packindex import HASHES
from gclane.git.formats.refs import LIST_REFS, Refs, parse_listing
from gclane.git.process import Finished
from gclane.repo.objects.scratch import git_with_objects, scratch_objects
from gclane.repo.record.files import replace_file, set_aside
from gclane.repo.record.reftables import bad_tables
from gclane.repo.repository import Repository
from gclane.repo.root.names import name_of
from gclane.tasks.repair.known_refs import KnownRefs
from gclane.util.fs import listing, read_or_empty
from gclane.util.text import some_of


def repair_reftable(
    repo: Repository, known: KnownRefs, dangling: Mapping[str, str], *, give_up: bool = False
) -> None:
    """Restore refs: in place if the reftable is sound, or else by writing a new stack.

    `dangling` refs hold the id of an object that is nowhere, which may be a garbled id.

    Unless it may `give_up`, it writes no stack that would lack a ref.
    """
    folder, bad = repo.git_dir + "/reftable", bad_tables(repo.git_dir)
    old = read_or_empty(folder + "/tables.list")
    head_is_lost = _is_head_lost(repo)
    if not (bad or head_is_lost or _git_finds_fault(repo)):
        for name, id in known.newest(known.vanished).items():
            wrong = known.vanished[name]  # Git refuses if the ref has moved since
            repo.git.attempt("update-ref", "--no-deref", name, id, wrong)
        for name, id in known.corrected(dangling).items():
            repo.git("update-ref", "--no-deref", name, id, dangling[name])
        return
    if not (known.names or give_up):  # a new stack would end the search for what the damaged one held
        return
    tables = sorted(name for name in listing(folder) if name.endswith(".ref"))
    with scratch_objects(repo) as scratch:
        stack = _Stack(repo, scratch)
        readable, symbolic = stack.read(folder, [table for table in tables if table not in bad])
        # A newer value of any ref may have been in what is lost.
        gone = queries.absent(repo.git, readable.values())
        restored = known.newest(known.names.union(readable).difference(symbolic), readable)
        refs = {name: id for name, id in readable.items() if id not in gone} | restored
        if known.missing_tips(known.recorded) and not give_up:  # the readable tables may be older
            return
        # Git writes no ref to a missing object.
        if dropped := sorted({*readable, *known.recorded}.difference(refs, symbolic)):
            if not give_up:
                return
            names = some_of([name_of(name) for name in dropped])
            repo.note("reftable", f"these refs lacked their objects: {names}")
        is_master = "refs/heads/main" not in known.names and "refs/heads/master" in {*refs, *known.names}
        default = "refs/heads/master" if is_master else "refs/heads/main"
        head = known.head(default).removeprefix("ref:").strip()
        stack.write(refs, {"HEAD": head} | known.symbolic | symbolic)
        replace_file(repo.git_dir, "reftable/tables.list", stack.move_to(folder), old)
    set_aside(repo.git_dir, (f"reftable/{table}" for table in tables))
    repo.note("reftable", "the reftable was written again, without its reflogs")


def _is_head_lost(repo: Repository) -> bool:
    """Whether HEAD names neither a branch nor a commit."""
    return all(
        repo.git.attempt(*how, "-q", "HEAD").status for how in (["symbolic-ref"], ["rev-parse", "--verify"])
    )


def _git_finds_fault(repo: Repository) -> bool:
    """Whether Git complains as it lists the refs, verifies them, or lists the reflogs."""
    commands = (LIST_REFS, ("refs", "verify"), ("reflog", "list"))
    return any(_complains(repo.git.attempt(*command)) for command in commands)


def _complains(finished: Finished) -> bool:
    """Whether Git complained of the refs. What it says of a lender that is gone is no fault of theirs."""
    return bool(finished.status) or any("alternate" not in line for line in finished.stderr.splitlines())


class _Stack:
    """A scratch repository that has the objects of the real one."""

    def __init__(self, repo: Repository, scratch: str) -> None:
        self._repo = repo
        self._folder = Path(scratch, "refs.git/reftable")
        git_dir = {"GIT_DIR": os.path.relpath(self._folder.parent, repo.git_dir)}
        formats = ("--ref-format=reftable", f"--object-format={HASHES[repo.config.id_length]}")
        repo.git("init", "-q", "--bare", "--template=", *formats, env=git_dir)
        self._git = git_with_objects(repo, repo.objects).with_env(git_dir)
        self._list = self._folder / "tables.list"
        self._empty = self._list.read_bytes()

    def read(self, folder: str, tables: Sequence[str]) -> tuple[Refs, dict[str, str]]:
        """The refs and the symbolic refs of those tables that Git can read."""
        for table in tables:
            shutil.copyfile(f"{folder}/{table}", self._folder / table)
        readable = [table for table in tables if not _complains(self._refs_of([table]))]
        refs, symbolic = parse_listing(self._refs_of(readable).stdout.read())
        if branch := self._git.attempt("symbolic-ref", "-q", "HEAD").stdout.read().strip():
            symbolic["HEAD"] = os.fsdecode(branch)
        self._list.write_bytes(self._empty)
        return refs, symbolic

    def write(self, refs: Refs, symbolic: Mapping[str, str]) -> None:
        self._git("update-ref", "--stdin", stdin=as_lines(f"create {name} {id}" for name, id in refs.items()))
        for name, target in symbolic.items():
            self._git.attempt("symbolic-ref", name, target)

    def move_to(self, folder: str) -> bytes:
        """Move the tables into `folder`. Returns their list, which makes them the repository's."""
        for table in self._list.read_text().split():
            os.rename(self._folder / table, f"{folder}/{table}")
        return self._list.read_bytes()

    def _refs_of(self, tables: Sequence[str]) -> Finished:
        """Have Git list the refs of these tables alone."""
        self._list.write_bytes(b"".join(as_lines(tables)))
        return self._git.attempt(*LIST_REFS)
