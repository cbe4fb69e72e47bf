"""Finding and erasing every version at a path."""

import shutil
import subprocess

import pytest

from gclane.tasks.erase.pattern import PathPattern
from tests.support import repos
from tests.support.lfs import pointer_to, upload
from tests.support.programs import need
from tests.support.repos import GIT_ENV, backdate, git, is_whole
from tests.tasks.damage.harm import complaint, loose_file
from tests.tasks.erase.rig import files_with, put

KEYS = [b"KEY=%d\n" % number for number in range(6)]


def versions(site, *options):
    (job,) = site.json("find", "--path", *options)
    return {each["id"] for each in job["report"]["versions"]}


def test_every_version_goes_wherever_it_is_and_no_id_stays_behind(site):
    parent, stranger = site.repo(), site.repo("dave/other.git")
    ids = [put(parent, KEYS[0], "refs/heads/expired")]
    git(parent, "branch", "-D", "expired"), backdate(parent, 30)
    site.said("gc", "--full")
    assert list(parent.glob("gclane-limbo/*.pack"))
    ids += [put(parent, KEYS[1]), put(parent, KEYS[2])]
    git(site.root, "clone", "-q", "--bare", "--template=", parent, fork := site.root / "bob/fork.git")
    ids.append(put(fork, KEYS[3], "refs/pull/1/head"))
    theirs = put(stranger, KEYS[4], "refs/heads/main")
    server = site.serve()
    site.said("inspect", "bob/fork"), site.said("find", ids[1][:8]), site.said("lost")
    for repo in (parent, fork):
        git(repo, "branch", "-D", "oops")
    assert versions(site, ".env") == {*ids, theirs}
    assert versions(site, "./.env", "--repo", "alice/app") == set(ids)

    options = "erase", "--path", ".env", "--repo", "alice/app", "--drop-refs"
    preview = site.said(*options, "--dry-run")
    assert ".env, 6 B, of 2023-11-1" in preview and "refs/heads/oops, which an erase takes too" in preview
    assert "nowhere in 2 repositories" in site.said(*options, "--yes")
    assert site.run("find", ids[2]).returncode == 1
    assert not files_with(site.home, *KEYS[:4]) and ids[1][:8] not in server.http.get("/v1/history").text
    assert is_whole(stranger, theirs) and not any(map(complaint, (parent, fork, stranger)))


def test_a_version_is_found_beside_commits_and_trees_that_are_gone(site):
    repo = site.repo()
    git(repo, "config", "fastimport.unpackLimit", "100")
    first, second, third = (put(repo, key) for key in KEYS[:3])
    gone = loose_file(repo, "oops~2"), loose_file(repo, "oops~1^{tree}")
    git(repo, "branch", "-D", "oops")
    for file in gone:
        file.unlink()
    assert versions(site, ".env") == {third} and is_whole(repo, first) and is_whole(repo, second)


@pytest.mark.parametrize(
    ("typed", "matching"),
    [
        (".env", [".env"]),
        ("/keys/", ["keys/a.pem", "keys/old/b.pem"]),
        ("*.pem", ["keys/a.pem", "keys/old/b.pem"]),
        ("k*/old/*", ["keys/old/b.pem"]),
        ("[x].txt", ["[x].txt"]),
    ],
)
def test_a_pattern_means_what_it_does_to_git(site, typed, matching):
    repo, paths = site.repo(), (".env", "app/.env", "keys/a.pem", "keys/old/b.pem", "keys.txt", "[x].txt")
    ids = {path: put(repo, path.encode(), path=path) for path in paths}
    by_git = git(repo, "log", "--format=", "--name-only", "oops", "--", PathPattern.parse(typed).text).split()
    assert sorted(by_git) == matching and versions(site, typed) == {ids[path] for path in matching}


@pytest.mark.parametrize(
    "options", [["--path", "*"], ["--path", "/"], ["--path", "../x"], ["--repo", "alice/app", "1" * 40], []]
)
def test_what_would_match_everything_or_nothing_is_refused(site, options):
    site.repo()
    site.said("erase", *options, "--yes", status=2)


def test_a_near_miss_and_a_local_file_give_no_comfort(site):
    put(site.repo(), KEYS[0], path="app/.env")
    assert "These have its name: app/.env" in site.said("erase", "--path", ".env", "--yes", status=1)
    (site.home / ".env").write_text("UNRELATED=1\n")
    for command in (["erase", "--yes"], ["erase", "--dry-run"], ["find"]):
        assert "was hashed" in site.said(*command, ".env", status=1)


def test_a_version_that_lives_on_elsewhere_is_explained_and_blocks_no_other(site):
    repo, stranger = site.repo(), site.repo("dave/other.git")
    put(repo, b"KEY=\n", "refs/heads/main", ".env.example"), put(stranger, b"DEBUG=1\n", "refs/heads/main")
    for content in (b"", b"KEY=\n", b"DEBUG=1\n", KEYS[0]):
        put(repo, content)
    git(repo, "branch", "-D", "oops")
    said = site.said("erase", "--path", ".env", "--repo", "alice/app", "--yes")
    for why in ("it is empty", "same bytes at .env.example", "dave/other.git has the same bytes at .env"):
        assert why in said
    assert "LEFT ALONE: 3 versions" in said and not files_with(site.home, KEYS[0])
    assert not complaint(repo) and not complaint(stranger)


def test_the_commands_that_it_prints_rewrite_the_branches(site):
    need("git-filter-repo", "/usr/lib/git-core")
    path = "my keys/it's $HOME.pem"
    unsigned = git(repo := site.repo(), "cat-file", "commit", "main")
    signed = unsigned.replace(
        "\n\n", "\ngpgsig -----BEGIN SSH SIGNATURE-----\n -----END SSH SIGNATURE-----\n\n"
    )
    clean = git(repo, "hash-object", "-w", "-t", "commit", "--stdin", stdin=signed.encode())
    git(repo, "branch", "-f", "stable", clean), git(repo, "update-ref", "refs/heads/main", clean)
    put(repo, b"More", "refs/heads/main", "more")
    put(repo, KEYS[0], "refs/heads/main", path), put(repo, b"Work", "refs/heads/topic", "work")
    git(repo, "tag", "-am", "A release", "v1", "main")
    said = site.said("erase", "--path", path, "--yes", status=2)
    (line,) = (
        line.partition(".git: ")[2] for line in said.splitlines() if "to rewrite alice/app.git" in line
    )
    with_scratch = repos.GIT_ENV | {"TMPDIR": str(scratch := site.home / "scratch")}
    scratch.mkdir()
    subprocess.run(["sh", "-c", line], env=with_scratch, check=True)
    shutil.rmtree(scratch)
    site.said("erase", "--path", path, "--yes")
    assert not files_with(site.home, KEYS[0]) and git(repo, "show", "topic:work") == "Work"
    assert git(repo, "merge-base", "topic", "stable") == clean and git(repo, "cat-file", "-t", "v1") == "tag"


def test_any_folder_includes_the_top_and_a_branch_with_nothing_else_is_rewritten(site):
    need("git-filter-repo", "/usr/lib/git-core")
    blobs = [put(repo := site.repo(), b"KEY=1\n", "refs/heads/main"), put(repo, b"KEY=2\n", path="svc/.env")]
    tree = git(repo, "mktree", stdin=f"100644 blob {blobs[0]}\t.env".encode())
    git(repo, "branch", "only", git(repo, "commit-tree", "-m", "Nothing else", tree))
    (found,) = site.json("find", "--path", "*/.env")[0]["report"]["found"]
    subprocess.run(found["rewrite"], shell=True, check=True, env=GIT_ENV | {"TMPDIR": str(site.home)})
    site.said("erase", "--path", "*/.env", "--yes")
    assert not any(is_whole(repo, blob) for blob in blobs) and is_whole(repo, "only")


def test_a_second_path_is_refused_and_does_not_replace_the_first(site):
    put(site.repo(), b"KEY=1\n")
    assert "once each" in site.said("erase", "--path", ".env", "--path", "other", "--yes", status=2)


def test_a_version_that_was_left_alone_is_still_known_by_its_old_path(site):
    put(repo := site.repo(), b"KEY=1\n"), put(repo, b"KEY=2\n")
    staying = put(repo, b"KEY=2\n", "refs/heads/renamed", "old.txt")
    git(repo, "branch", "-D", "oops")
    assert "LEFT ALONE" in site.said("erase", "--path", ".env", "--yes").split("erase-2")[1]
    assert versions(site, ".env") == {staying}
    git(repo, "branch", "-D", "renamed")
    site.said("erase", "--path", ".env", "--yes")
    assert not files_with(site.home, b"KEY=2\n")


@pytest.mark.parametrize("typed", ["app/[id]/.env", "*/[id]/.e?v"])
def test_brackets_are_a_part_of_a_name(site, typed):
    need("git-filter-repo", "/usr/lib/git-core")
    secret = put(repo := site.repo(), b"KEY=1\n", "refs/heads/main", "app/[id]/.env")
    put(repo, b"Innocent", "refs/heads/main", "app/i/.env")
    (found,) = site.json("find", "--path", typed)[0]["report"]["found"]
    subprocess.run(found["rewrite"], shell=True, check=True, env=GIT_ENV | {"TMPDIR": str(site.home)})
    site.said("erase", "--path", typed, "--yes")
    assert not is_whole(repo, secret) and git(repo, "show", "main:app/i/.env") == "Innocent"


def test_after_a_rename_find_names_the_new_path_and_prints_no_rewrite_that_would_change_nothing(site):
    put(repo := site.repo(), KEYS[0], path=".env")
    put(repo, KEYS[0], path="prod.cfg")
    said = site.said("find", "--path", ".env")
    assert "SAME BYTES AT prod.cfg" in said and "gclane find --path prod.cfg" in said
    (found,) = site.json("find", "--path", ".env")[0]["report"]["found"]
    subprocess.run(found["rewrite"], shell=True, check=True, env=GIT_ENV, capture_output=True)
    said = site.said("find", "--path", ".env")
    assert "SAME BYTES AT prod.cfg" in said and "to rewrite" not in said


def test_find_names_the_path_to_which_it_was_renamed_with_changes(site):
    text = b"".join(b"LINE_%d=value\n" % number for number in range(40)) + KEYS[0]
    put(repo := site.repo(), text, path=".env")
    stream = (
        b"commit refs/heads/oops\ncommitter T <t@example.invalid> 1 +0000\ndata 0\nfrom refs/heads/oops^0\n"
    )
    stream += b"D .env\nM 644 inline app.env\ndata %d\n%bmore\n" % (len(text) + 4, text)
    git(repo, "fast-import", "--quiet", stdin=stream)
    assert "RENAMED AND CHANGED, AT app.env" in site.said("find", "--path", ".env")


@pytest.mark.parametrize("in_lfs", ["other.bin", ".env"])
def test_content_that_is_in_lfs_at_one_path_and_a_blob_at_another_stays_and_says_where(site, in_lfs):
    upload(repo := site.repo(), KEYS[0])
    for path, ref in ((".env", "refs/heads/oops"), ("other.bin", "refs/heads/main")):
        put(repo, pointer_to(KEYS[0]) if path == in_lfs else KEYS[0], ref, path)
    git(repo, "branch", "-D", "oops")
    assert "SAME BYTES AT other.bin" in site.said("find", "--path", ".env")
    assert "STAYS, since alice/app.git has the same bytes at other.bin" in site.said(
        "erase", "--path", ".env", "--yes"
    )


def test_a_repositorys_wiki_counts_as_its_own(site):
    site.repo(), put(site.repo("alice/app.wiki.git"), KEYS[0])
    assert "alice/app.wiki.git: kept by" in site.said("find", "--path", ".env", "--repo", "alice/app")
