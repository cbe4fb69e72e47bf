"""Restoring the refs of a damaged reftable. Tables cannot be edited, so a new stack is written."""

import os
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path

from gclane.fs import head, listing
from gclane.git.process import Finished
from gclane.hosts.forge import some_of
from gclane.repo.names import name_of
from gclane.repo.packindex import HASHES
from gclane.repo.record import replace_file, set_aside
from gclane.repo.refs import absent
from gclane.repo.reftables import bad_tables
from gclane.repo.repository import Repository
from gclane.repo.scratch import object_env, scratch_objects
from gclane.tasks.repair.known_refs import KnownRefs, Refs

_LIST_REFS = ("for-each-ref", "--format=%(objectname) %(refname) %(symref)")


def repair_reftable(
    repo: Repository, known: KnownRefs, dangling: Mapping[bytes, bytes], *, give_up: bool = False
) -> None:
    """`dangling` refs hold the id of an object that is nowhere, which may be a garbled id.

    Unless it may `give_up`, it writes no stack that would lack a ref.
    """
    folder, bad = repo.git_dir + "/reftable", bad_tables(repo.git_dir)
    old = head(folder + "/tables.list", -1)
    probes = (repo.git.attempt(*command) for command in (_LIST_REFS, ("refs", "verify"), ("reflog", "list")))
    head_is_lost = all(
        repo.git.attempt(*how, "-q", "HEAD").status for how in (["symbolic-ref"], ["rev-parse", "--verify"])
    )
    if not (bad or head_is_lost or any(map(_complains, probes))):
        for name, id in known.newest(known.vanished).items():
            wrong = os.fsdecode(known.vanished[name])  # Git refuses if the ref has moved since
            repo.git.attempt("update-ref", "--no-deref", os.fsdecode(name), id.decode(), wrong)
        for name, id in known.corrected(dangling).items():
            repo.git("update-ref", "--no-deref", os.fsdecode(name), id.decode(), dangling[name].decode())
        return
    if not (known.names or give_up):  # a new stack would end the search for what the damaged one held
        return
    tables = sorted(name for name in listing(folder) if name.endswith(".ref"))
    with scratch_objects(repo) as scratch:
        stack = _Stack(repo, scratch)
        readable, symbolic = stack.read(folder, [table for table in tables if table not in bad])
        # A newer value of any ref may have been in what is lost.
        gone = absent(repo.git, (id + b"\n" for id in readable.values()))
        restored = known.newest(known.names.union(readable).difference(symbolic), readable)
        refs = {name: id for name, id in readable.items() if id + b"\n" not in gone} | restored
        if known.missing_tips(known.recorded) and not give_up:  # the readable tables may be older
            return
        # Git writes no ref to a missing object.
        if dropped := sorted({*readable, *known.recorded}.difference(refs, symbolic)):
            if not give_up:
                return
            names = some_of([name_of(os.fsdecode(name)) for name in dropped])
            repo.note("reftable", f"these refs lacked their objects: {names}")
        is_master = b"refs/heads/main" not in known.names and b"refs/heads/master" in {*refs, *known.names}
        default = b"refs/heads/master" if is_master else b"refs/heads/main"
        stack.write(
            refs, {b"HEAD": known.head(default).removeprefix(b"ref:").strip()} | known.symbolic | symbolic
        )
        replace_file(repo.git_dir, "reftable/tables.list", stack.move_to(folder), old)
    set_aside(repo.git_dir, (f"reftable/{table}" for table in tables))
    repo.note("reftable", "the reftable was written again, without its reflogs")


def _complains(finished: Finished) -> bool:
    """Of the refs. What Git says of a lender that is gone is no fault of theirs."""
    return bool(finished.status) or any("alternate" not in line for line in finished.stderr.splitlines())


class _Stack:
    """A scratch repository that has the objects of the real one."""

    def __init__(self, repo: Repository, scratch: str) -> None:
        self._repo, self._folder = repo, Path(scratch, "refs.git/reftable")
        git_dir = {"GIT_DIR": os.path.relpath(self._folder.parent, repo.git_dir)}
        formats = ("--ref-format=reftable", f"--object-format={HASHES[repo.config.id_length]}")
        repo.git("init", "-q", "--bare", "--template=", *formats, env=git_dir)
        self._env, self._list = git_dir | object_env(repo, repo.objects), self._folder / "tables.list"
        self._empty = self._list.read_bytes()

    def read(self, folder: str, tables: Sequence[str]) -> tuple[Refs, Refs]:
        """The refs and the symbolic refs of those tables that Git can read."""
        for table in tables:
            shutil.copyfile(f"{folder}/{table}", self._folder / table)
        readable = [table for table in tables if not _complains(self._refs_of([table]))]
        rows = [line.split() for line in self._refs_of(readable).stdout]
        symbolic = {row[1]: row[2] for row in rows if len(row) == 3}
        if (
            branch := self._repo.git.attempt("symbolic-ref", "-q", "HEAD", env=self._env)
            .stdout.read()
            .strip()
        ):
            symbolic[b"HEAD"] = branch
        self._list.write_bytes(self._empty)
        return {row[1]: row[0] for row in rows if len(row) == 2}, symbolic

    def write(self, refs: Refs, symbolic: Refs) -> None:
        lines = (b"create %b %b\n" % ref for ref in refs.items())
        self._repo.git("update-ref", "--stdin", stdin=lines, env=self._env)
        for name, target in symbolic.items():
            self._repo.git.attempt("symbolic-ref", os.fsdecode(name), os.fsdecode(target), env=self._env)

    def move_to(self, folder: str) -> bytes:
        """Returns the list of the tables, which makes them the repository's."""
        for table in self._list.read_text().split():
            os.rename(self._folder / table, f"{folder}/{table}")
        return self._list.read_bytes()

    def _refs_of(self, tables: Sequence[str]) -> Finished:
        self._list.write_bytes(b"".join(os.fsencode(table) + b"\n" for table in tables))
        return self._repo.git.attempt(*_LIST_REFS, env=self._env)
