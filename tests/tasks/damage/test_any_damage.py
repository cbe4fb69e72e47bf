"""A random file is damaged in a random way. The check must see it, and a repair from a clone must undo it.

GCLANE_TEST_DAMAGES sets how many cases each format gets, and GCLANE_TEST_SEED the first seed.
"""

import os
import random
import re
import shutil
from collections import Counter, defaultdict

import pytest

from tests.support.repos import add_commit, git
from tests.tasks.damage.harm import clone_of, complaint, damage_file, refs_of

CASES = int(os.environ.get("GCLANE_TEST_DAMAGES", "12"))
FIRST_SEED = int(os.environ.get("GCLANE_TEST_SEED", "0"))


def with_every_kind_of_file(site, options):
    repo = site.repo("../model.git", commits=0, options=("--bare", *options))
    git(repo, "config", "core.logAllRefUpdates", "true")
    git(repo, "config", "pack.writeReverseIndex", "true")
    text, stream = b"", b""
    for number in range(12):  # similar files, so that the pack has deltas
        text += b"line %d of a file that grows\n" % number * 20
        stream += b"commit refs/heads/main\ncommitter T <t@example.invalid> %d +0000\ndata 0\n" % (
            10**9 + number
        )
        stream += b"M 644 inline dir/file\ndata %d\n%b\n" % (len(text), text)
    git(repo, "fast-import", "--quiet", stdin=stream)
    git(repo, "tag", "-a", "-m", "One", "v1", "main~3")
    git(repo, "branch", "old", "main~5")
    git(repo, "hash-object", "-w", "--stdin", stdin=b"cruft")
    git(repo, "repack", "-dq", "--cruft", "--write-bitmap-index")
    git(repo, "pack-refs", "--all")
    git(repo, "commit-graph", "write", "--reachable", "--split")
    add_commit(repo, "topic")
    git(repo, "repack", "-dq", "--write-midx", "--write-bitmap-index")
    add_commit(repo)
    git(repo, "hash-object", "-w", "--stdin", stdin=b"unreachable")
    return repo


def damage(repo, chance):
    """Each sort of file is as likely as any other, however many of it there are."""
    sorts = defaultdict(list)
    for file in sorted(repo.rglob("*")):
        if file.is_file() and "gclane" not in file.relative_to(repo).parts:
            sorts[re.sub(r"/[0-9a-f]{2}/|0x\w+-|[0-9a-f]{8,}", "", str(file.relative_to(repo)))].append(file)
    file = chance.choice(sorts[chance.choice(sorted(sorts))])
    return f"{damage_file(file, chance)} {file.relative_to(repo)}"


@pytest.mark.parametrize("refs", ["files", "reftable"])
@pytest.mark.parametrize("hash_name", ["sha1", "sha256"])
@pytest.mark.soak
def test_it_is_found_and_repaired(site, tools, request, hash_name, refs):
    options = [f"--object-format={hash_name}"]
    if refs == "reftable":
        request.getfixturevalue("new_git")
        options.append("--ref-format=reftable")
    model = with_every_kind_of_file(site, options)
    good = clone_of(model, site.home / "good.git")
    add_commit(good), add_commit(good, "later")
    expected = refs_of(good)
    repo, tally, faults = site.root / "app.git", Counter(), []
    for seed in range(FIRST_SEED, FIRST_SEED + CASES):
        chance = random.Random(f"{seed} {hash_name} {refs}")
        shutil.rmtree(repo, ignore_errors=True)
        shutil.copytree(model, repo)
        if checked_before := chance.random() < 0.7:
            assert not tools.codes(repo)
        pushed_as = f"fetch.unpackLimit={chance.choice((1, 100))}"
        git(repo, "-c", pushed_as, "fetch", "-q", "--no-write-fetch-head", good, "refs/heads/*:refs/heads/*")
        case = f"seed {seed}: {damage(repo, chance)}, {checked_before=}"
        broken = complaint(repo)
        try:
            found = tools.codes(repo)
            assert found or not broken, f"the check missed it: {broken}"
            tally["broken" if broken else "found all the same" if found else "harmless"] += 1
            if found:
                tools.repair(repo, good)
                assert not complaint(repo) and not tools.codes(repo)
                assert refs_of(repo) == expected
        except Exception as error:
            faults.append(f"{case}: {error!r}"[:700])
    print(dict(tally))
    assert tally["broken"] and not faults, "\n".join(faults)
