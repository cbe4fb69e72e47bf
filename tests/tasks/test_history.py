import pytest

from gclane import GcQueue, GcReport, JobState, SqliteDatabase
from gclane.tasks import history as module
from gclane.tasks.history import History
from gclane.util.units import DAY


class Past:
    def __init__(self, database):
        self.now, self.failing = 1e9, False
        self.queue = GcQueue(self._runner, database=database, clock=lambda: self.now)
        self.history = History(database, {"gc": type(self.queue.kind)}, 90 * DAY, lambda: self.now)

    def _runner(self, order, context):
        assert not self.failing, "broken"
        return GcReport(1)

    def run(self, repo, failing=False):
        self.now, self.failing = self.now + 1, failing
        return self.queue.wait(self.queue.enqueue(repo).id, 30)


@pytest.fixture
def past(tmp_path):
    database = SqliteDatabase(tmp_path / "state.db")
    past = Past(database)
    yield past
    past.queue.close()
    database.close()


def test_pages_are_newest_first_and_filtered(past):
    jobs = [past.run("a/x"), past.run("a2/x", failing=True), past.run("a/y")]
    assert past.history.page(10) == jobs[::-1]
    assert past.history.page(1, 1) == past.history.page(10, state="failed") == [jobs[1]]
    assert past.history.page(10, prefix="a/") == [jobs[2], jobs[0]]
    assert past.history.get(jobs[0].id) == jobs[0]


def test_it_is_bounded_by_age_and_by_count(past, monkeypatch):
    old = past.run("a/x")
    past.now += 91 * DAY
    jobs = [past.run("a/x") for _ in range(4)]
    assert past.history.get(old.id) is None
    monkeypatch.setattr(module, "MOST_JOBS", 2)
    past.history.trim()
    past.now -= 91 * DAY
    assert past.history.page(10) == jobs[:1:-1]


def test_records_count_failures_in_a_row(past, monkeypatch):
    monkeypatch.setattr(module, "BATCH", 2)
    done = past.run("a/x")
    for _ in range(3):
        past.run("a/x", failing=True)
    record = past.history.gc_outcomes()["a/x"]
    assert (record.failures, record.done) == (3, done.finished_at.timestamp()) and "broken" in record.error
    past.run("a/x")
    record = past.history.gc_outcomes()["a/x"]
    assert (record.state, record.failures, record.error) == (JobState.DONE, 0, None)


def test_a_job_dated_in_the_future_hides_no_later_failure(past):
    past.now += 15 * DAY
    past.run("a/x")
    assert past.history.gc_outcomes()["a/x"].failures == 0
    past.now -= 15 * DAY
    failed = past.run("a/x", failing=True)
    assert past.history.gc_outcomes()["a/x"].failures == 1
    assert past.history.page(1) == past.history.page(1, subject="a/x") == [failed]
