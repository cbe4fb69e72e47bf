"""A state that has been quiet waits for inotify."""

from contextlib import closing

from gclane.db import sqlite
from gclane.db.sqlite import SqliteDatabase


def test_a_write_by_another_ends_the_quiet(home):
    with (
        closing(SqliteDatabase(home / "state.db")) as ours,
        closing(SqliteDatabase(home / "state.db")) as theirs,
    ):
        ours._watcher.stop()
        ours._wait_for_a_write()  # the first only begins to watch
        ours._quiet_at = 0
        theirs.execute("INSERT INTO lines (lane, kind) VALUES (:lane, 'other')")
        ours._wait_for_a_write()
        assert ours._quiet_at >= sqlite.QUIET_AFTER
