"""Following a push through its loose commits, with Git as the oracle."""

import random

import pytest

from gclane.hosts.opening import open_repository
from gclane.repo.objects.loose_commits import show_fast_forward
from gclane.repo.policy import GcPolicy
from gclane.repo.retention.tracking import note_refs
from tests.support.repos import GIT, add_commit, git, make_repo, try_git


@pytest.mark.parametrize("hash", ["sha1", "sha256"])
def test_loose_commits_show_just_the_fast_forwards_that_git_finds(home, hash):
    repo, chance = make_repo(home / "app.git", 1, ("--bare", f"--object-format={hash}")), random.Random(1)
    commits = [git(repo, "rev-parse", "main")]
    for _ in range(9):
        parents = chance.sample(commits, min(len(commits), chance.choice([0, 1, 1, 2, 3])))
        message = f"Like a header\n\nparent {chance.choice(commits)}\nauthor A"
        options = (word for parent in parents for word in ("-p", parent))
        commits.append(git(repo, "commit-tree", "main^{tree}", "-m", message, *options))
    pairs = {(old, new) for old in commits for new in commits if old != new}
    forward = {pair for pair in pairs if not try_git(repo, "merge-base", "--is-ancestor", *pair).returncode}
    assert forward and {pair for pair in pairs if show_fast_forward(str(repo), *pair)} == forward


@pytest.mark.parametrize("doubt", ["tag", "rotten", "missing", "shallow", "info/grafts"])
def test_whatever_is_in_doubt_is_left_to_git(home, doubt):
    repo = make_repo(home / "app.git")
    old, new = git(repo, "rev-parse", "main~", "main").split()
    file = repo / f"objects/{new[:2]}/{new[2:]}"
    assert show_fast_forward(str(repo), old, new)
    if doubt == "tag":
        git(repo, "tag", "-m", f"parent {old}", "v1", new)
        new = git(repo, "rev-parse", "v1")
    elif doubt in ("rotten", "missing"):
        file.unlink()
        if doubt == "rotten":
            file.write_bytes(b"not deflated")
    else:
        (repo / "info").mkdir(exist_ok=True)
        (repo / doubt).write_text(new + "\n")
    assert not show_fast_forward(str(repo), old, new)


def test_a_look_after_a_small_push_starts_no_git_and_one_after_a_force_push_finds_the_loss(home):
    repo = make_repo(home / "app.git")

    def look(program):
        with open_repository(str(repo), GcPolicy(git=program), maybe_damaged=True) as opened:
            return note_refs(opened)

    look(GIT)
    add_commit(repo)
    tip = add_commit(repo)
    after_push = look("/no/git")
    assert (after_push.seen.refs, after_push.losses) == ({"refs/heads/main": tip}, [])
    git(repo, "update-ref", "refs/heads/main", "main~")
    add_commit(repo)
    assert [loss.commit for loss in look(GIT).losses] == [tip]
