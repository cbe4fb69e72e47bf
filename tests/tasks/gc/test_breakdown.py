import os
import time

import pytest

from gclane.queue.kind import Context
from gclane.tasks.inspect.task import measure
from gclane.util.errors import ErrorCode, JobFailure
from gclane.util.time import show_day
from gclane.util.units import DAY
from tests.support.repos import add_commit, backdate, du, git, gits_files

UNIT = 100_000


def parts_of(site, repo):
    before = {path: path.stat().st_mtime_ns for path in gits_files(repo)}
    breakdown = measure(str(repo), Context(), site.policy)
    assert breakdown.total == sum(part.size for part in breakdown.parts) == du(repo)
    assert {path: path.stat().st_mtime_ns for path in gits_files(repo)} == before
    return [part for part in breakdown.parts if part.kind != "other" and part.size > UNIT / 2]


def sizes(parts):
    return {part.label if part.kind == "refs" else part.kind: round(part.size / UNIT) for part in parts}


def test_bytes_are_counted_for_the_first_thing_that_holds_them(site):
    repo = site.repo()
    git(repo, "update-ref", "refs/pull/1/head", add_commit(repo, size=UNIT))
    add_commit(repo, "refs/pull/1/head", 2 * UNIT)
    add_commit(repo, "refs/stash", 3 * UNIT)
    add_commit(repo, "moved", 4 * UNIT)
    git(repo, "update-ref", "--create-reflog", "refs/heads/moved", "main")
    site.packed_branch(repo, 5 * UNIT)
    (repo / "objects/pack/tmp_pack_old").write_bytes(os.urandom(6 * UNIT))
    measure(str(repo), Context(), site.policy)
    site.abandon(repo, days=4)
    parts = parts_of(site, repo)
    expected = {"branches": 1, "refs/pull": 2, "refs/stash": 3, "reflogs": 4, "unreachable": 5, "debris": 6}
    assert sizes(parts) == expected
    assert show_day(time.time() + 13 * DAY) in next(part.note for part in parts if part.kind == "unreachable")


def test_kept_shared_and_borrowed_objects_are_not_counted_twice(site):
    lender = site.repo("bob/lender.git")
    add_commit(lender, size=9 * UNIT)
    git(site.root, "clone", "-q", "--bare", "--shared", lender, repo := site.root / "alice/app.git")
    for units, suffix in ((2, ".keep"), (3, None)):
        before = set(repo.glob("objects/pack/*.pack"))
        add_commit(repo, size=units * UNIT)
        git(repo, "repack", "-dlq")
        (pack,) = set(repo.glob("objects/pack/*.pack")) - before
        pack.with_suffix(suffix).touch() if suffix else os.link(pack, site.home / "forks-copy")
    add_commit(repo, size=UNIT)
    assert sizes(parts_of(site, repo)) == {"branches": 1, "kept": 2, "shared": 3}


def test_limbo_is_a_part(site):
    repo, _ = site.with_garbage()
    git(repo, "repack", "-dq", "--cruft")
    backdate(repo / "refs", 1)
    site.gc(repo)
    assert sizes(parts_of(site, repo)) == {"limbo": 2}


def test_an_empty_repository_is_all_other(site):
    assert parts_of(site, site.repo(commits=0)) == []


def test_a_repack_by_git_meanwhile_is_said_to_be_the_cause(site):
    site.packed_branch(repo := site.repo())
    add_commit(repo)
    site.intercept("--format=%(refname)", before="$git repack -adq")
    with pytest.raises(JobFailure, match="just repacked") as raised:
        measure(str(repo), Context(), site.policy)
    assert raised.value.code is ErrorCode.BUSY
