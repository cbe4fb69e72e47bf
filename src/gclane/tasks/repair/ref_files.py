"""Restoring refs whose files are damaged. A ref that can be read is never moved.

A lost value is taken from the reflog, the last check or the source, and only if the object is here already.
"""

import operator
import os
import re
import shutil
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from gclane.fs import head, listing, remove
from gclane.git.process import Finished
from gclane.hosts.forge import some_of
from gclane.repo import record
from gclane.repo.names import name_of
from gclane.repo.packindex import HASHES, tail
from gclane.repo.record import RECORD, replace_file, set_aside
from gclane.repo.repository import Repository
from gclane.tasks.check.basics import formats_on_disk, is_valid_head
from gclane.tasks.repair.salvage import object_env, scratch_objects
from gclane.tasks.repair.sources import absent

Refs = dict[bytes, bytes]  # name: id
# Two unrelated ids agree in so many places less than once in a billion times.
SAME_DIGITS = 24
_PACKED_HEADER = b"# pack-refs with: sorted \n"
_NAME = rb"refs/(?!.*(?:\.\.|//|/\.|@\{|\.lock$|\.$))[^\0-\x20\x7f~^:?*\[\\]*[^\0-\x20\x7f~^:?*\[\\/]"


class RefRepair:
    def __init__(self, repo: Repository, from_source: Refs, source_head: bytes) -> None:
        self._repo, self._source_head = repo, source_head
        self._id = re.compile(rb"[0-9a-f]{%d}" % (2 * repo.config.id_length))
        recorded = [line.split() for line in record.read(repo.git_dir, "refs").splitlines()]
        self._symbolic = {row[1]: row[2] for row in recorded if len(row) == 3}
        self._known = [{row[1]: row[0] for row in recorded if len(row) == 2}, from_source]
        self._restored: Refs = {}

    def run(self, dangling: Mapping[bytes, bytes] = {}) -> None:
        """`dangling` refs hold the id of an object that is nowhere, which may be a garbled id."""
        if "refstorage" in formats_on_disk(self._repo.git_dir):
            self._reftable(dangling)
        else:
            self._packed_refs(dangling)
            self._loose_refs(dangling)
            self._head(dangling)
        if restored := [
            f"{name_of(os.fsdecode(name))} at {id[:12].decode()}" for name, id in self._restored.items()
        ]:
            self._repo.note(
                "refs", f"refs were restored; check that they are the newest: {some_of(restored)}"
            )
            self._restored = {}

    def _packed_refs(self, dangling: Mapping[bytes, bytes]) -> None:
        old = head(self._repo.git_dir + "/packed-refs", -1)
        pairs = re.findall(rb"(?m)^(%b) (%b)\n" % (self._id.pattern, _NAME), old)
        peeled = re.findall(rb"(?m)^\^%b\n" % self._id.pattern, old)
        lines = len(old.splitlines()) - bool(re.match(rb"# pack-refs with:[ a-z-]*\n", old))
        names = [name for _, name in pairs]
        unsorted = b" sorted" in old.partition(b"\n")[0] and names != sorted(names)
        garbled = (
            len(pairs) + len(peeled) != lines
            or unsorted
            or (not old and os.path.exists(self._repo.git_dir + "/packed-refs"))
        )
        refs = {name: id for id, name in pairs}
        corrected = self._corrected({name: id for name, id in dangling.items() if refs.get(name) == id})
        if garbled or corrected:
            loose = {name for name, _ in self._loose()}
            lost = self._best(
                [
                    name
                    for known in self._known
                    for name in known
                    if name not in refs and name not in loose and garbled
                ]
            )
            rows = sorted((refs | corrected | lost).items())
            content = _PACKED_HEADER + b"".join(id + b" " + name + b"\n" for name, id in rows)
            replace_file(self._repo.git_dir, "packed-refs", content, old)

    def _loose_refs(self, dangling: Mapping[bytes, bytes]) -> None:
        for name, old in self._loose():
            value = old.strip()
            if name in dangling and value == dangling[name]:
                new = self._corrected({name: value}).get(name)
            elif (self._id.fullmatch(value) and value.strip(b"0")) or re.fullmatch(rb"ref: *" + _NAME, value):
                continue
            else:
                new = (
                    b"ref: " + self._symbolic[name]
                    if name in self._symbolic
                    else self._best([name]).get(name)
                )
            if new:
                replace_file(self._repo.git_dir, os.fsdecode(name), new + b"\n", old)

    def _head(self, dangling: Mapping[bytes, bytes]) -> None:
        """HEAD may look right to Git's start-up and still name no branch that could exist."""
        old = head(self._repo.git_dir + "/HEAD", 4096)
        if b"HEAD" in dangling or (
            old[:4] == b"ref:" and not re.fullmatch(rb"ref: *(?=refs/heads/)%b\s*" % _NAME, old)
        ):
            replace_file(self._repo.git_dir, "HEAD", self._known_head(b"ref: refs/heads/main\n"), old)
            self._repo.note("head", "HEAD was written again")

    def _known_head(self, default: bytes) -> bytes:
        heads = (record.read(self._repo.git_dir, "HEAD"), self._source_head)
        return next((each for each in heads if is_valid_head(each) and b".invalid" not in each), default)

    def _reftable(self, dangling: Mapping[bytes, bytes]) -> None:
        """Tables cannot be edited, so a new stack is written from all that is still known."""
        repo, folder = self._repo, self._repo.git_dir + "/reftable"
        listed = repo.git.attempt("for-each-ref", "--format=%(objectname) %(refname)")
        stack_is_sound = (
            listed.status == 0 and not listed.stderr and repo.git.attempt("refs", "verify").status == 0
        )
        if (
            stack_is_sound
            and repo.git.attempt("symbolic-ref", "-q", "HEAD").status in (0, 1)
            and not self._lost_tables()
        ):
            for name, id in self._corrected(dangling).items():
                repo.git("update-ref", "--no-deref", os.fsdecode(name), id.decode())
            return
        old = head(folder + "/tables.list", -1)
        tables = sorted(name for name in listing(folder) if name.endswith(".ref"))
        with scratch_objects(repo) as scratch:
            hash_name = HASHES[repo.config.id_length]
            git_dir, env = f"{RECORD}/incoming/refs.git", object_env(repo.objects)
            fresh = f"{scratch}/refs.git/reftable"
            repo.git(
                "init",
                "-q",
                "--bare",
                "--template=",
                "--ref-format=reftable",
                f"--object-format={hash_name}",
                env={"GIT_DIR": git_dir},
            )
            env, empty = env | {"GIT_DIR": git_dir}, head(fresh + "/tables.list", -1)

            def read(names: Sequence[str]) -> Finished:
                Path(fresh, "tables.list").write_text("".join(name + "\n" for name in names))
                return repo.git.attempt("for-each-ref", "--format=%(objectname) %(refname)", env=env)

            for table in tables:
                shutil.copyfile(f"{folder}/{table}", f"{fresh}/{table}")
            readable = [name for name in tables if (found := read([name])).status == 0 and not found.stderr]
            refs = {row[1]: row[0] for row in map(bytes.split, read(readable).stdout)}
            branch = repo.git.attempt("symbolic-ref", "-q", "HEAD", env=env).stdout.read().strip()
            # A newer value of any ref may have been in a table that is lost.
            intact = readable == tables and not self._lost_tables(ignore_list=True)
            self._known.insert(0, refs)
            wanted = refs if intact else self._best([name for known in self._known for name in known])
            self._restored = {name: id for name, id in self._restored.items() if refs.get(name) != id}
            self._known.pop(0)
            for table in tables:
                remove(f"{fresh}/{table}")
            Path(fresh, "tables.list").write_bytes(empty)
            repo.git(
                "update-ref", "--stdin", stdin=(b"create %b %b\n" % row for row in wanted.items()), env=env
            )
            default = next(
                (
                    name
                    for name in (b"refs/heads/master",)
                    if name in wanted and b"refs/heads/main" not in wanted
                ),
                b"refs/heads/main",
            )
            branch = branch or self._known_head(b"ref: " + default).removeprefix(b"ref:").strip()
            for name, target in (self._symbolic | {b"HEAD": branch}).items():
                repo.git.attempt("symbolic-ref", os.fsdecode(name), os.fsdecode(target), env=env)
            content = head(fresh + "/tables.list", -1)
            for table in os.fsdecode(content).split():
                os.rename(f"{fresh}/{table}", f"{folder}/{table}")
            replace_file(repo.git_dir, "reftable/tables.list", content, old)
        set_aside(repo.git_dir, (f"reftable/{name}" for name in tables))
        repo.note("reftable", "the reftable was written again, without its reflogs")

    def _lost_tables(self, *, ignore_list: bool = False) -> bool:
        listed = set(os.fsdecode(head(self._repo.git_dir + "/reftable/tables.list", -1)).split())
        present = {name for name in listing(self._repo.git_dir + "/reftable") if name.endswith(".ref")}
        return len(listed) > len(present) if ignore_list else not listed or not listed <= present

    def _loose(self) -> Iterator[tuple[bytes, bytes]]:
        for folder, _, files in os.walk(self._repo.git_dir + "/refs"):
            for path in (f"{folder}/{file}" for file in files):
                name = os.fsencode(path[len(self._repo.git_dir) + 1 :])
                if re.fullmatch(_NAME, name) and not os.path.islink(path):
                    yield name, head(path, -1)

    def _candidates(self, name: bytes) -> list[bytes]:
        last_entry = (
            tail(path, 4096).splitlines()[-1:]
            if os.path.isfile(path := f"{self._repo.git_dir}/logs/{os.fsdecode(name)}")
            else []
        )
        logged = [id for line in last_entry for id in self._id.findall(line)[1:2]]
        return [
            id
            for id in (*logged, *(known.get(name) for known in self._known))
            if id and self._id.fullmatch(id)
        ]

    def _best(self, names: Sequence[bytes]) -> Refs:
        """For each name, the first candidate that is here, unless a later one descends from it."""
        candidates = {name: self._candidates(name) for name in names if re.fullmatch(_NAME, name)}
        gone = absent(self._repo.git, {id + b"\n" for ids in candidates.values() for id in ids})
        best: Refs = {}
        for name, ids in candidates.items():
            for id in (id for id in dict.fromkeys(ids) if id + b"\n" not in gone):
                if name not in best or self._descends(id, best[name]):
                    best[name] = id
        self._restored |= best
        return best

    def _descends(self, id: bytes, ancestor: bytes) -> bool:
        return (
            self._repo.git.attempt("merge-base", "--is-ancestor", ancestor.decode(), id.decode()).status == 0
        )

    def _corrected(self, dangling: Mapping[bytes, bytes]) -> Refs:
        """Where a known value has nearly the same digits, the ref holds that id, garbled."""
        corrected = {
            name: id
            for name, held in dangling.items()
            for id in self._candidates(name)
            if id != held
            and sum(map(operator.eq, id, held)) >= SAME_DIGITS
            and not absent(self._repo.git, [id + b"\n"])
        }
        self._restored |= corrected
        return corrected
