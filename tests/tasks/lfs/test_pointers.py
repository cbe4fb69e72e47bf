"""Which blobs are pointers, judged by the real client, and that only new objects are read for them."""

import random

import pytest

from gclane import GcPolicy
from gclane.git import queries
from gclane.git.formats.pointer import mentioned_ids, parse_pointer
from gclane.hosts.opening import open_repository
from gclane.repo.lfs.pointers import find_pointers
from tests.support.lfs import add_lfs_file, lfs_id, pointer_to, try_git_lfs
from tests.support.repos import GIT, add_commit, git

PLAIN = pointer_to(b"content")
VERSION, OID, SIZE = PLAIN.splitlines(keepends=True)
EXTENSION = b"ext-0-crypt sha256:" + b"a" * 64 + b"\n"


def spellings():
    yield from (PLAIN, PLAIN.replace(b"\n", b"\r\n"), PLAIN.rstrip(), b"\n " + PLAIN + b"\n\n")
    yield from (VERSION + b"\n" + OID + SIZE, VERSION + EXTENSION + OID + SIZE, VERSION + SIZE + OID)
    yield PLAIN.replace(b"git-lfs.github", b"hawser.github")
    yield PLAIN.replace(b"https://git-lfs.github.com/spec/v1", b"http://git-media.io/v/2")
    yield from (
        b"\xef\xbb\xbf" + PLAIN,
        PLAIN + b"more text\n",
        PLAIN.upper(),
        PLAIN.replace(b"size 7", b"size -7"),
    )
    yield VERSION + b"oid sha256:" + b"../" * 21 + b"a\n" + SIZE
    chance = random.Random(1)
    for _ in range(25):
        at = chance.choice([at for at in range(len(PLAIN) + 1) if not PLAIN[at - 1 : at + 1].isalnum()])
        yield PLAIN[:at] + chance.choice((b" ", b"\n", b"\r", b"\t", b"0", b"+")) + PLAIN[at:]


def test_a_pointer_is_what_the_client_takes_for_one(home):
    git(home, "init", "-q")
    verdicts = set()
    for blob in spellings():
        (home / "file").write_bytes(blob)
        is_pointer = try_git_lfs(home, "lfs", "pointer", "--check", "--file", "file").returncode == 0
        assert bool(parse_pointer(blob)) == is_pointer, blob
        verdicts.add(is_pointer)
    assert verdicts == {True, False}


def test_a_pointer_with_conflict_markers_still_mentions_both_files():
    blob = b"<<<<<<< ours\n" + PLAIN + b"=======\n" + pointer_to(b"other") + b">>>>>>> theirs\n"
    assert not parse_pointer(blob) and mentioned_ids(blob) == [lfs_id(b"content"), lfs_id(b"other")]


@pytest.mark.parametrize("is_record_damaged", [False, True])
def test_only_new_objects_are_read_unless_the_record_is_damaged(site, monkeypatch, is_record_damaged):
    repo, asked, real = site.repo(), [], queries.blobs_of_size
    monkeypatch.setattr(
        queries, "blobs_of_size", lambda git, ids, sizes: asked.extend(ids) or real(git, ids, sizes)
    )

    def search():
        asked.clear()
        policy = GcPolicy(root=str(site.root), git=GIT)
        with open_repository("alice/app", policy) as opened, find_pointers(opened) as pointers:
            pointers.save()
            return {file.id for file in pointers.files()}

    first = add_lfs_file(repo)
    git(repo, "repack", "-adq")
    assert search() == {first.name}
    add_commit(repo, "other")
    if is_record_damaged:
        record = repo / "gclane/pointers"
        record.write_bytes(record.read_bytes().replace(first.name.encode(), b"0" * 64))
    assert search() == {first.name}
    assert len(asked) > 3 if is_record_damaged else len(asked) == 3
