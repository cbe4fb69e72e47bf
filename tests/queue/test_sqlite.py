"""The state on a disk that is full or unusable."""

import errno
import itertools
import sqlite3
import subprocess
from contextlib import suppress

import pytest

from gclane import SqliteDatabase
from gclane.util.errors import Refused, Unavailable
from tests.queue.rig import Rig, ended
from tests.support.programs import lacking
from tests.support.waiting import eventually


@pytest.fixture
def disk(tmp_path):
    command = ["mount", "-t", "tmpfs", "-o", "size=12m", "tmpfs", tmp_path]
    if subprocess.run(command, capture_output=True).returncode:
        lacking("the right to mount a tmpfs")
    yield tmp_path
    subprocess.run(["umount", "--lazy", tmp_path], check=True)


def fill(disk):
    with pytest.raises(OSError) as error, open(disk / "filler", "ab", buffering=0) as filler:
        while True:
            filler.write(bytes(1 << 16))
    assert error.value.errno == errno.ENOSPC


def test_the_reserve_lets_jobs_run_on_a_full_disk_and_comes_back_with_the_space(disk):
    with Rig(disk / "state.db") as rig:
        rig.queue()
    fill(disk)
    with Rig(disk / "state.db") as rig:
        queue = rig.queue()
        assert ended(queue, *rig.press(queue, *map(str, range(100)))) == ["done"] * 100
        assert not (disk / "state.db.reserve").exists()
        (disk / "filler").unlink()
        eventually((disk / "state.db.reserve").exists)


def test_with_the_reserve_gone_too_jobs_are_refused_none_is_lost_and_the_worker_lives(disk, gate):
    with Rig(disk / "state.db") as rig:
        queue, accepted = rig.queue(gate), []
        accepted += rig.press(queue, "first")
        gate.reached()
        with pytest.raises(Unavailable, match="free space") as refusal:
            for number in itertools.count():
                accepted += rig.press(queue, str(number))
                fill(disk)
        assert refusal.value.status == 503 and queue.status(str(number)) is None
        gate.let()
        eventually(lambda: not gate.inside)
        with suppress(TimeoutError):
            queue.wait(accepted[0], 0.3)
        assert queue.get(accepted[0]).state == "running"  # its end could not be written yet
        (disk / "filler").unlink()
        assert set(ended(queue, *accepted, *rig.press(queue, "later"))) == {"done"}


def test_a_file_that_is_no_database_is_refused_and_left_alone(tmp_path):
    (tmp_path / "state.db").write_text("notes\n" * 1000)
    for path in (tmp_path / "state.db", tmp_path / "missing" / "state.db"):
        with pytest.raises(Unavailable, match="state cannot be read or written"):
            SqliteDatabase(path)
    assert (tmp_path / "state.db").read_text() == "notes\n" * 1000


def test_an_old_sqlite_is_named_as_the_cause(monkeypatch):
    monkeypatch.setattr(sqlite3, "sqlite_version_info", (3, 34, 1))
    with pytest.raises(Refused, match=r"needs 3\.35 or newer"):
        SqliteDatabase()
