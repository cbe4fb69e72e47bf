import shutil
import time
from contextlib import ExitStack

import pytest

from gclane import GcOrder, JobState
from gclane.app import App
from gclane.repo.policy import Hours
from gclane.scheduling.schedule import FIRST_BACKOFF, LONGEST_HOLD, Schedule, pressure
from gclane.settings import Settings
from tests.support.repos import add_commit, backdate, git, is_whole, make_needy
from tests.support.waiting import eventually


class Planner:
    """A schedule that is stepped by hand, with its clock and the kernel's pressure in the test's hands."""

    def __init__(self, app):
        self.app, self.ahead, self.pressure = app, 0, None
        self.schedule = Schedule(
            app.env, app.catalogue, lambda: time.time() + self.ahead, lambda: self.pressure
        )

    def queue_next(self):
        self.app.catalogue.scan(only_changed=True)
        return self.schedule.queue_next()

    def finish(self, name):
        return self.app.env.queues["gc"].wait(self.app.env.queues["gc"].status(name).id, 120)

    def drain(self):
        return [self.finish(name) for name in iter(self.queue_next, None)]


@pytest.fixture
def planner(site):
    with ExitStack() as stack:

        def make(**values):
            paths = {key: site.env[f"GCLANE_{key.upper()}"] for key in ("root", "state", "lock", "git")}
            return Planner(stack.enter_context(App(Settings(**paths, **values), embedded=False)))

        yield make


def test_the_neediest_goes_first_and_a_handful_is_left_alone(site, planner):
    make_needy(site.repo("a/some.git"), 300)
    make_needy(site.repo("b/most.git"), 900)
    make_needy(site.repo("mirrors/deep/skipped.git"), 2000)
    site.repo("c/handful.git")
    jobs = planner(exclude=("mirrors",)).drain()
    assert [(job.subject, job.asked_by) for job in jobs] == [
        ("b/most.git", ("schedule",)),
        ("a/some.git", ("schedule",)),
    ]


def test_a_press_waits_behind_one_background_job_at_most(site, planner):
    for name in ("first", "second"):
        make_needy(site.repo(f"a/{name}.git"))
    site.repo("b/pressed.git")
    gate, planner = site.gate(), planner()
    assert planner.queue_next() == "a/first.git"
    eventually(gate.entered)
    assert planner.queue_next() is None
    planner.app.env.queues["gc"].enqueue(GcOrder("b/pressed.git"))
    gate.open()
    planner.finish("b/pressed.git")
    planner.drain()
    assert gate.entered() == ["first", "pressed", "second"]


def test_what_lands_after_a_gc_has_looked_is_picked_up(site, planner):
    repo, planner = make_needy(site.repo()), planner()
    planner.finish(planner.queue_next())
    add_commit(repo)
    make_needy(repo)
    assert [job.state for job in planner.drain()] == [JobState.DONE]


def test_a_failing_repository_rests_longer_each_time_and_a_restart_remembers(site, planner):
    (make_needy(site.repo()) / "refs/heads/broken").write_text("")
    first = planner()
    assert [job.state for job in first.drain()] == [JobState.FAILED]
    first.ahead = FIRST_BACKOFF + 1
    assert len(first.drain()) == 1
    restarted = planner()
    restarted.ahead = FIRST_BACKOFF + 1
    assert restarted.queue_next() is None
    restarted.ahead = 2 * FIRST_BACKOFF + 1
    assert len(restarted.drain()) == 1


def test_a_need_that_no_gc_cures_is_not_fed_in_a_loop(site, planner):
    repo = make_needy(site.repo())
    (repo / "packed-refs.lock").touch()
    assert [job.state for job in planner().drain()] == [JobState.DONE] * 2


def test_pressure_holds_work_off_but_not_for_ever(site, planner):
    make_needy(site.repo())
    planner = planner()
    planner.pressure = "io"
    assert planner.queue_next() is None
    planner.ahead = LONGEST_HOLD + 1
    assert planner.queue_next() == "alice/app.git"


def test_pressure_is_read_from_the_kernels_files(tmp_path):
    assert pressure(tmp_path) is None
    (tmp_path / "io").write_text(
        "some avg10=99.00 avg60=3.00 avg300=0.00 total=1\nfull avg10=0 avg60=90.00\n"
    )
    assert pressure(tmp_path) is None
    (tmp_path / "memory").write_text("some avg10=0.00 avg60=31.50 avg300=0.00 total=1\n")
    assert pressure(tmp_path) == "memory"


def dead_for_a_month(repo):
    tip = add_commit(repo, "old", size=500_000)
    git(repo, "repack", "-adq")
    git(repo, "update-ref", "-d", "refs/heads/old")
    return tip


def test_cruft_that_has_come_of_age_is_work(site, planner):
    tip = dead_for_a_month(repo := site.repo())
    backdate(repo, 30)
    git(repo, "repack", "--cruft", "-dq")
    assert len(planner().drain()) == 1 and not is_whole(repo, tip)


@pytest.mark.parametrize(("opens_in", "repacked"), [(-1, True), (2, False)])
def test_full_repacks_keep_to_their_hours(site, planner, opens_in, repacked):
    dead_for_a_month(repo := make_needy(site.repo()))
    backdate(repo, 30)
    hour = time.gmtime().tm_hour + opens_in
    (job,) = planner(full_hours=Hours.parse(f"{hour % 24}-{(hour + 3) % 24} UTC")).drain()
    assert "pack-refs" in job.report.steps and ("repack-full" in job.report.steps) is repacked


def test_a_server_notices_new_renamed_and_removed_repositories(site):
    site.repo("a/renamed.git"), site.repo("a/removed.git")
    server = site.serve(GCLANE_AUTO="true", GCLANE_SCAN_EVERY="1s")

    def listed():
        return {repo["name"]: repo["maintained_at"] for repo in server.http.get("/v1/repos").json()["items"]}

    assert listed() == {"a/removed.git": None, "a/renamed.git": None}
    shutil.rmtree(site.root / "a/removed.git")
    (site.root / "a/renamed.git").rename(site.root / "a/moved.git")
    make_needy(site.repo("../new.git")).rename(site.root / "a/new.git")
    eventually(lambda: listed().keys() == {"a/moved.git", "a/new.git"})
