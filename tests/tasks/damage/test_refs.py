"""Refs that vanish, are garbled or are in the way, and the way out when nothing has what they need."""

import shutil

import pytest

from gclane.hosts.opening import open_repository
from gclane.repo.retention.tracking import note_refs
from tests.support.repos import add_commit, backdate, git, is_whole, try_git
from tests.tasks.damage.harm import clone_of, complaint, loose_file, overwrite, refs_of

pytestmark = pytest.mark.soak


def look(tools, repo):
    with open_repository(str(repo), tools.policy) as opened:
        return note_refs(opened)


def edit(path, change):
    overwrite(path, change(path.read_bytes()))


def replace_by_an_empty_file(path):
    path.unlink()
    path.touch()


HARMS = {
    "packed-refs is deleted": lambda repo: (repo / "packed-refs").unlink(),
    "it is emptied": lambda repo: overwrite(repo / "packed-refs", b""),
    "it is a new, empty file": lambda repo: replace_by_an_empty_file(repo / "packed-refs"),
    "it is cut at a line": lambda repo: edit(
        repo / "packed-refs", lambda old: old[: old.rindex(b"\n", 0, -1) + 1]
    ),
    "it is cut in a name": lambda repo: edit(repo / "packed-refs", lambda old: old[:-2]),
    "a name turns into another": lambda repo: edit(
        repo / "packed-refs", lambda old: old.replace(b"two", b"twn")
    ),
    "a loose ref uncovers a packed one": lambda repo: (repo / "refs/heads/main").unlink(),
    "a loose ref leaves its reflog": lambda repo: (repo / "refs/heads/logged").unlink(),
    "refs/heads is a file": lambda repo: (shutil.rmtree(repo / "refs/heads"), (repo / "refs/heads").touch()),
    "a branch names a tree": lambda repo: overwrite(
        repo / "refs/heads/logged", git(repo, "rev-parse", "main^{tree}").encode() + b"\n"
    ),
    "a branch names itself": lambda repo: overwrite(repo / "refs/heads/main", b"ref: refs/heads/main\n"),
    "refs/tags is gone": lambda repo: shutil.rmtree(repo / "refs/tags"),
}


@pytest.fixture
def repo(site):
    repo = site.repo()
    add_commit(repo, "one"), add_commit(repo, "two")
    git(repo, "pack-refs", "--all")
    add_commit(repo), add_commit(repo, "refs/tags/v1")
    git(repo, "update-ref", "--create-reflog", "refs/heads/logged", "main~")
    return repo


@pytest.mark.parametrize("harm", HARMS)
def test_refs_that_vanish_are_damage_and_come_back_from_the_record(tools, repo, harm):
    before = refs_of(repo)
    assert not tools.codes(repo)
    HARMS[harm](repo)
    assert tools.codes(repo) and not look(tools, repo).losses
    tools.repair(repo)
    assert refs_of(repo) == before and not complaint(repo) and not tools.codes(repo)


@pytest.mark.parametrize("doomed", [["two"], ["logged"], ["one", "two", "logged"]])
def test_what_git_deletes_is_lost_work_and_no_damage(tools, repo, doomed):
    look(tools, repo)
    git(repo, "branch", "-D", *doomed)
    git(repo, "tag", "-d", "v1")
    git(repo, "update-ref", "refs/heads/main", "main~")  # to its packed value
    git(repo, "pack-refs", "--all")
    assert not tools.codes(repo) and len(look(tools, repo).losses) == len(doomed) + 2


def test_a_sweep_finds_them_keeps_all_and_an_admin_can_accept_it(site, repo):
    tip = git(repo, "rev-parse", "one")
    site.said("gc", "alice/app")
    backdate(repo, 60)
    site.said("gc")
    (repo / "packed-refs").unlink()
    assert "vanished" in site.said("gc", status=1)
    git(repo, "pack-refs", "--all")  # Git makes a new one, and the sign of the damage is gone
    backdate(repo, 60)
    assert site.said("gc", "alice/app", "--grace", "1h", status=1).count("not by Git's doing") == 1
    for command in (["status"], ["status", "alice/app"], ["lost", "alice/app"]):
        assert "alice/app.git is damaged" in site.said(*command)
    assert is_whole(repo, tip) and {row["how"] for row in site.json("lost", "alice/app")} == {"vanished"}
    site.said("lost", "alice/app", "--accept")
    site.said("gc", "alice/app", "--full")
    assert "warning" not in site.said("status") and is_whole(repo, tip)  # the grace starts only now


def test_a_reftable_that_lost_its_newest_table_is_set_right(site, tools, new_git):
    repo = site.repo(options=("--bare", "--ref-format=reftable"))
    git(repo, "update-ref", "--stdin", stdin=b"".join(b"create refs/tags/v%d main\n" % n for n in range(99)))
    add_commit(repo)
    before = refs_of(repo)
    look(tools, repo)
    edit(repo / "reftable/tables.list", lambda old: old[: old.index(b"\n") + 1])
    assert refs_of(repo) != before and "refs" in tools.codes(repo)
    tools.repair(repo)
    assert refs_of(repo) == before


def test_a_last_line_that_lacks_only_its_newline_is_kept(tools, repo):
    before = refs_of(repo)
    edit(repo / "packed-refs", lambda old: old[:-1])
    tools.repair(repo)
    assert refs_of(repo) == before


def test_a_garbled_branch_gets_the_tip_of_the_last_look_and_not_of_the_last_check(tools, repo):
    assert not tools.codes(repo)
    git(repo, "update-ref", "refs/heads/main", "main~2")
    before = refs_of(repo)
    look(tools, repo)
    overwrite(repo / "refs/heads/main", bytes(41))
    tools.repair(repo)
    assert refs_of(repo) == before


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("heads/Thumbs.db", b"\xd0\xcf\x11\xe0" * 30),
        ("heads/.main.swp", b"b0VIM"),
        ("tags/v1 (conflicted copy)", b""),
        ("heads/alias", b"ref: refs/heads/gone\n"),
        ("pull/7/merge", b""),
    ],
)
@pytest.mark.parametrize("is_new", [False, True])
def test_what_is_in_gits_way_among_the_refs_is_cleared(tools, repo, request, name, content, is_new):
    if is_new:
        request.getfixturevalue("new_git")
    before = refs_of(repo)
    (stray := repo / "refs" / name).parent.mkdir(parents=True, exist_ok=True)
    stray.write_bytes(content)
    tools.repair(repo)
    assert refs_of(repo) == before and not complaint(repo) and not tools.codes(repo)
    assert stray.exists() or list(repo.glob(f"gclane/damaged/*/refs/{name}"))


def test_a_garbled_ref_gets_its_value_and_its_commits_from_the_source(site, tools, repo):
    tip = add_commit(source := clone_of(repo, site.home / "source.git"), "new")
    (repo / "refs/heads/new").touch()
    assert "--accept-loss" in tools.failed_repair(repo)
    tools.repair(repo, source)
    assert git(repo, "rev-parse", "new") == tip and not complaint(repo)


def test_a_head_that_git_can_read_is_left_alone_and_a_missing_branch_is_mentioned(site, tools, repo):
    add_commit(repo, "refs/meta/config")
    git(repo, "symbolic-ref", "HEAD", "refs/meta/config")
    overwrite(repo / "refs/heads/logged", b"")
    tools.repair(repo)
    assert git(repo, "symbolic-ref", "HEAD") == "refs/meta/config"
    git(repo, "symbolic-ref", "HEAD", "refs/heads/master")
    assert "git symbolic-ref HEAD refs/heads/main" in site.said("check")


@pytest.mark.parametrize("lost", ["main", "main:data", "main~:data"])
def test_with_no_clone_the_admin_can_give_up_what_is_missing(site, tools, lost):
    repo = site.repo(commits=3)
    git(repo, "tag", "v1", "main")
    whole, other = git(repo, "rev-parse", "main~2" if "~" in lost else "main~"), add_commit(repo, "other")
    tip = git(repo, "rev-parse", "main")
    git(repo, "update-ref", "refs/heads/main", "main~")
    look(tools, repo)
    git(repo, "update-ref", "refs/heads/main", tip)
    loose_file(repo, lost).unlink()
    assert "gclane repair alice/app.git --accept-loss" in site.said("repair", "alice/app", status=1)
    assert "WORK MAY BE LOST" in site.said("repair", "alice/app", "--accept-loss")
    assert git(repo, "for-each-ref", "--format=%(objectname)").split() == [whole, other]
    assert not complaint(repo) and tip in (repo / "gclane/damaged/refs-given-up").read_text()
    site.said("gc", "alice/app", "--full")
    assert "lost refs to damage" in (said := site.said("status")) and "gclane restore" not in said


def test_a_whole_commit_is_restored_beside_a_broken_ref(site, repo):
    tip = git(repo, "rev-parse", "one")
    site.said("lost")
    git(repo, "branch", "-D", "one")
    loose_file(repo, "v1").unlink()
    site.said("restore", "alice/app", "--ref", "one")
    assert try_git(repo, "rev-parse", "one").stdout.decode().strip() == tip


def test_all_that_went_with_packed_refs_comes_back_though_git_has_made_a_new_one(tools, repo):
    git(repo, "pack-refs", "--all")
    before = refs_of(repo)
    look(tools, repo)
    (repo / "packed-refs").unlink()
    git(repo, "pack-refs", "--all")
    tools.repair(repo)
    assert refs_of(repo) == before


@pytest.mark.parametrize("harm", ["the folder is gone", "a name is garbled"])
def test_a_reftable_is_made_again_from_the_record(site, tools, new_git, harm):
    add_commit(repo := site.repo(options=("--bare", "--ref-format=reftable")), "topic")
    git(repo, "pack-refs")
    before = refs_of(repo)
    look(tools, repo)
    if harm == "the folder is gone":
        shutil.rmtree(repo / "reftable")
    else:
        edit(max(repo.glob("reftable/*.ref")), lambda old: old.replace(b"topic", b"topiz"))
    assert tools.codes(repo)
    tools.repair(repo)
    assert refs_of(repo) == before and add_commit(repo)


def test_a_damaged_reftable_that_nothing_knows_waits_for_a_source(site, tools, new_git):
    repo = site.repo(options=("--bare", "--ref-format=reftable"))
    before, source = refs_of(repo), clone_of(repo, site.home / "source.git")
    edit(max(repo.glob("reftable/*.ref")), lambda old: old[:60])
    tools.failed_repair(repo)
    tools.repair(repo, source)
    assert refs_of(repo) == before


def test_migrating_the_refs_is_no_damage_and_outdates_the_saved_config(site, tools, new_git):
    repo = site.repo(commits=5, options=("--bare", "--ref-format=reftable"))
    add_commit(repo, "topic")
    assert not tools.codes(repo)
    for format in ("files", "reftable"):
        git(repo, "refs", "migrate", f"--ref-format={format}")
    git(repo, "branch", "-D", "topic")
    assert not tools.codes(repo)
    git(repo, "refs", "migrate", "--ref-format=files")
    before = refs_of(repo)
    (repo / "config").unlink()
    tools.repair(repo)
    assert refs_of(repo) == before


def test_a_remotes_head_that_a_fetch_left_dangling_is_no_damage(tools, repo):
    git(repo, "symbolic-ref", "refs/remotes/origin/HEAD", "refs/remotes/origin/gone")
    assert not tools.codes(repo, full=True)


def test_a_worktree_gets_its_head_back_and_a_missing_staged_file_can_be_given_up(site, tools):
    checkout = site.repo("alice/checkout", options=())
    git(checkout, "worktree", "add", "-q", "--detach", worktree := site.home / "worktree")
    git(worktree, "commit", "-q", "--allow-empty", "-m", "Only here")
    tip = git(worktree, "rev-parse", "HEAD")
    overwrite(checkout / ".git/worktrees/worktree/HEAD", b"")
    tools.repair(checkout)
    assert git(worktree, "rev-parse", "HEAD") == tip
    (worktree / "new").write_text("staged")
    git(worktree, "add", "new")
    loose_file(checkout / ".git", git(worktree, "rev-parse", ":new")).unlink()
    tools.failed_repair(checkout / ".git")
    tools.repair(checkout, accept_loss=True)
    assert git(worktree, "status", "--short") == "?? new"


def test_a_reftable_keeps_its_refs_while_their_lender_is_away(site, tools, new_git):
    lender, fork = site.repo(), site.root / "bob/fork.git"
    git(site.root, "clone", "-q", "--bare", "--shared", "--ref-format=reftable", lender, fork)
    add_commit(fork, "own")
    before = refs_of(fork)
    look(tools, fork)
    lender.rename(lender.with_name("renamed.git"))
    tools.repair(fork)
    assert refs_of(fork) == before


@pytest.mark.parametrize("sort", ["reflog", "no reflog", "reftable"])
@pytest.mark.parametrize("spares_the_ref", [False, True])
def test_after_a_power_cut_a_branch_goes_back_by_one_push_and_only_when_asked(
    site, tools, request, sort, spares_the_ref
):
    if sort == "reftable":
        request.getfixturevalue("new_git")
    repo = site.repo(
        commits=3, options=("--bare", *(["--ref-format=reftable"] if sort == "reftable" else []))
    )
    git(repo, "config", "core.logAllRefUpdates", str(sort == "reflog"))
    whole = git(repo, "rev-parse", "main")
    look(tools, repo)
    before = set(repo.rglob("*"))
    add_commit(repo)
    look(tools, repo)
    written = {path for path in set(repo.rglob("*")) - before if path.is_file() and "objects" in path.parts}
    if not spares_the_ref:
        written.add(max(repo.glob("reftable/*.ref"), default=repo / "refs/heads/main"))
    for path in written:
        overwrite(path, b"")
    tools.failed_repair(repo)
    tools.repair(repo, accept_loss=True)
    assert git(repo, "rev-parse", "HEAD") == whole and not complaint(repo)


def test_a_push_that_only_the_reflog_knows_is_not_dropped_unasked(site, tools, repo):
    git(repo, "config", "core.logAllRefUpdates", "true")
    look(tools, repo)
    tip, source = add_commit(repo), clone_of(repo, site.home / "source.git")
    for path in (loose_file(repo, tip), repo / "refs/heads/main"):
        overwrite(path, b"")
    assert look(tools, repo).damage  # so a server raises an alert
    tools.failed_repair(repo)
    tools.repair(repo, source)
    assert git(repo, "rev-parse", "main") == tip


def test_giving_up_the_main_branch_lets_nothing_expire(site, tools):
    repo = site.repo(commits=0)
    git(repo, "config", "core.logAllRefUpdates", "true")
    _, second, _ = add_commit(repo), add_commit(repo), add_commit(repo)
    look(tools, repo)
    overwrite(loose_file(repo, "main~2:data"), b"")  # no commit is whole any more
    overwrite(repo / "refs/heads/main", b"")
    tools.repair(repo, accept_loss=True)
    assert not git(repo, "for-each-ref") and "--accept" in site.said("status")
    for _ in range(2):
        backdate(repo, 100)
        site.said("gc", "alice/app", "--full")
    git(repo, "cat-file", "-e", second)


def test_what_is_intact_of_a_branch_that_was_set_back_stays_until_a_clone_turns_up(site, tools):
    repo = site.repo(commits=6)
    tip, source = git(repo, "rev-parse", "main"), clone_of(repo, site.home / "source.git")
    look(tools, repo)
    loose_file(repo, "main~:data").unlink()
    tools.repair(repo, accept_loss=True)
    for _ in range(3):
        backdate(repo, 30)
        site.said("gc", "alice/app", "--full")
    git(repo, "archive", tip)
    assert "gclane repair" in site.said("restore", "alice/app", "--ref", "main", "--as", "old", status=1)
    tools.repair(repo, source)
    site.said("restore", "alice/app", "--ref", "main", "--as", "old")
    assert (
        git(repo, "rev-parse", "old") == tip and not complaint(repo) and "warning" not in site.said("status")
    )


def test_a_repair_completes_a_lost_branch_from_another_repository(site, tools, repo):
    clone_of(repo, site.root / "bob/copy.git")
    blob = git(repo, "rev-parse", "one:data")
    look(tools, repo)
    git(repo, "branch", "-D", "one")
    loose_file(repo, blob).unlink()
    assert tools.repair(repo).objects_found == 1
    site.said("restore", "alice/app", "--ref", "one")


def test_a_shallow_source_does_not_cut_the_history_off(site, tools):
    repo = site.repo(commits=5)
    source = clone_of(repo, site.home / "source.git")
    git(site.home, "clone", "-q", "--bare", "--depth=1", f"file://{repo}", "shallow.git")
    assert not tools.codes(repo)
    loose_file(repo, "main~").unlink()
    site.said("repair", "alice/app", "--from", str(site.home / "shallow.git"), status=1)
    tools.repair(repo, source)
    assert not complaint(repo) and git(repo, "rev-list", "--count", "main") == "5"


@pytest.mark.parametrize("harm", ["packed-refs is deleted", "it is emptied"])
def test_an_erase_is_the_first_to_meet_vanished_refs_and_takes_nothing(site, tools, harm):
    repo = site.repo(commits=4)
    tip, blob = git(repo, "rev-parse", "main"), git(repo, "rev-parse", "main~2:data")
    site.said("gc", "alice/app", "--full")
    HARMS[harm](repo)
    assert "damaged" in site.said("erase", blob, "--yes", status=2)
    assert is_whole(repo, tip)


def test_find_calls_nothing_unreachable_where_refs_have_vanished(site):
    blob = git(repo := site.repo(), "rev-parse", "main:data")
    site.said("gc", "alice/app", "--full")
    (repo / "packed-refs").unlink()
    said = site.run("find", blob).stdout
    assert "damaged" in said and "unreachable" not in said


@pytest.mark.parametrize("files", ["pack", "*"])
def test_lost_work_whose_pack_is_gone_is_named_and_found_again(site, tools, repo, files):
    source, tip = clone_of(repo, site.home / "source.git"), git(repo, "rev-parse", "one")
    look(tools, repo)
    git(repo, "branch", "-D", "one")
    site.said("gc", "alice/app", "--full")
    assert "lost work" not in site.said("check", "alice/app")
    (cruft,) = repo.glob("objects/pack/*.mtimes")
    for file in cruft.parent.glob(f"{cruft.stem}.{files}"):
        file.unlink()
    assert "refs/heads/one" in site.said("check", "alice/app")
    assert "refs/heads/one" in site.said("repair", "alice/app")
    tools.repair(repo, source)
    site.said("restore", "alice/app", "--ref", "one")
    assert git(repo, "rev-parse", "one") == tip and not complaint(repo)


def test_a_repair_names_a_vanished_branch_that_a_stale_push_has_set_back(site, tools):
    repo = site.repo(commits=4)
    git(repo, "branch", "other", "main~3")
    stale = git(repo, "rev-parse", "main~2")
    site.said("gc", "alice/app", "--full")
    assert not tools.codes(repo)
    (repo / "packed-refs").unlink()
    assert tools.codes(repo)
    git(repo, "update-ref", "refs/heads/main", stale)
    (note,) = (note for note in tools.repair(repo).notes if note.code == "went-back")
    assert "refs/heads/main" in note.message and git(repo, "rev-parse", "main") == stale
