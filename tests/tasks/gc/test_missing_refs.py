"""Missing refs are no permission to delete, and a loss is never dated before it was last seen."""

import os
import time

import pytest

from gclane.hosts.opening import open_repository
from gclane.repo.record import losses
from gclane.repo.retention.tracking import accept_loss, note_refs
from tests.support.clock import pass_days
from tests.support.repos import add_commit, backdate, git, is_whole


def with_repo(site, repo, work):
    with open_repository(str(repo), site.policy) as opened:
        return work(opened)


def survives_two_months(site, repo, tip, **options):
    for _ in range(3):
        pass_days(repo, 20)
        site.gc(repo, full=True, **options)
    return is_whole(repo, tip)


@pytest.fixture(params=["all refs", "HEAD's branch"])
def doomed(request, site):
    """A repository, and the tip of its main branch, which a test then deletes."""
    repo = site.repo(commits=3)
    if request.param == "HEAD's branch":
        add_commit(repo, "pages")
    return repo, git(repo, "rev-parse", "main")


@pytest.mark.parametrize("before_gclane_came", [False, True])
def test_nothing_expires_until_the_loss_is_accepted(site, doomed, before_gclane_came):
    repo, tip = doomed
    if not before_gclane_came:
        site.gc(repo)
    git(repo, "update-ref", "-d", "refs/heads/main")
    assert "refs-missing" in site.notes(repo, full=True)
    add_commit(repo)  # somebody starts afresh under the old name
    assert survives_two_months(site, repo, tip)
    assert with_repo(site, repo, accept_loss) and not with_repo(site, repo, accept_loss)
    assert not survives_two_months(site, repo, tip)


def test_a_jobs_own_grace_counts_as_accepting(site, doomed):
    repo, tip = doomed
    git(repo, "update-ref", "-d", "refs/heads/main")
    assert survives_two_months(site, repo, tip)
    assert "loss-accepted" in site.notes(repo, grace=3600) and not is_whole(repo, tip)


def test_other_garbage_expires_again_once_the_branch_is_back(site, doomed):
    repo, tip = doomed
    garbage = git(repo, "hash-object", "-w", "--stdin", stdin=b"garbage")
    site.gc(repo)
    git(repo, "update-ref", "-d", "refs/heads/main")
    assert survives_two_months(site, repo, garbage)
    git(repo, "branch", "trunk", tip)
    assert not survives_two_months(site, repo, garbage)


def test_an_acceptance_does_not_cover_the_next_loss(site):
    repo = site.repo()
    for _ in range(2):
        tip = add_commit(repo)
        site.gc(repo)
        git(repo, "update-ref", "-d", "refs/heads/main")
        assert survives_two_months(site, repo, tip)
        with_repo(site, repo, accept_loss)


def test_a_head_that_never_had_its_branch_keeps_no_small_loss(site):
    repo = site.repo(commits=3)
    git(repo, "symbolic-ref", "HEAD", "refs/heads/master")
    tip = site.packed_branch(repo)
    site.abandon(repo)
    assert not survives_two_months(site, repo, tip)


def test_a_loss_that_left_no_trace_in_the_times_is_dated_now(site):
    repo = site.repo()
    tip = site.packed_branch(repo)
    backdate(repo, 30)
    with_repo(site, repo, note_refs)
    git(repo, "update-ref", "-d", "refs/heads/doomed")
    for path in (repo / "refs", repo / "refs/heads"):  # as rsync -a from an older copy leaves them
        os.utime(path, (1e9, 1e9))
    site.gc(repo, full=True)
    (loss,) = with_repo(site, repo, note_refs).losses
    assert loss.at == pytest.approx(time.time(), abs=600) and is_whole(repo, tip)


@pytest.mark.parametrize(
    ("change", "is_alert"),
    [
        ("update-ref -d refs/heads/main", True),
        ("branch -m main trunk", False),
        ("branch -f main main~", False),
    ],
)
def test_a_lone_branch_is_an_alert_if_most_of_its_history_goes(site, change, is_alert):
    repo = site.repo(commits=3)
    with_repo(site, repo, note_refs)
    git(repo, *change.split())
    assert [event.is_mass_loss for event in with_repo(site, repo, note_refs).events] == [is_alert]


def test_later_losses_push_no_large_one_out_of_the_record(site, monkeypatch):
    monkeypatch.setattr(losses, "MOST_LOSSES", 3)
    monkeypatch.setattr("gclane.repo.retention.tracking.EVENT_SECONDS", 0)
    repo, many, few = site.repo(), [f"m{n}" for n in range(6)], [f"f{n}" for n in range(8)]
    for name in many + few:
        git(repo, "branch", name, "main")
    for names in ([], many, *([name] for name in few)):
        if names:
            git(repo, "branch", "-D", *names)
        look = with_repo(site, repo, note_refs)
    assert look.events[-1].lost == 1
    kept = [loss.ref.removeprefix("refs/heads/") for loss in losses.read_losses(str(repo))[1]]
    assert sorted(kept) == sorted(many + few[-3:])


def test_a_repository_without_its_config_loses_nothing(site):
    repo, tip = site.with_garbage()
    (repo / "config").unlink()  # it may have said preciousObjects
    assert site.failure(repo, full=True).code == "damaged" and is_whole(repo, tip)


def test_once_most_of_the_history_is_back_the_rest_gets_a_grace_of_its_own(site):
    repo = site.repo(commits=4)
    main, topic = git(repo, "rev-parse", "main"), add_commit(repo, "topic")
    site.gc(repo)
    git(repo, "update-ref", "--stdin", stdin=b"delete refs/heads/main\ndelete refs/heads/topic\n")
    assert survives_two_months(site, repo, topic)
    git(repo, "branch", "main", main)
    assert "refs-missing" not in site.notes(repo, full=True) and is_whole(repo, topic)
    assert not survives_two_months(site, repo, topic)


def test_renaming_and_churn_are_no_mass_loss(site, monkeypatch):
    monkeypatch.setattr("gclane.repo.retention.tracking.EVENT_SECONDS", 3600)
    add_commit(repo := site.repo(), "topic0")
    git(repo, "branch", "-m", "main", "main0")
    for number in range(4):
        with_repo(site, repo, note_refs)
        for name in ("main", "topic"):
            git(repo, "branch", "-m", f"{name}{number}", f"{name}{number + 1}")
    assert not any(event.is_mass_loss for event in with_repo(site, repo, note_refs).events)
