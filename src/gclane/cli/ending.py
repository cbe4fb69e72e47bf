"""How a command ends, also when nobody takes its output. It loads little, since it is needed first."""

import errno
import io
import os
import signal
import sys
from typing import Any

INTERRUPTED_STATUS = 128 + signal.SIGINT


class Output(io.FileIO):
    """Standard output or error, which notes a failure and goes on.

    A gc whose log is on the full disk must still free space, and `| head` must not cut a job short.
    """

    error: OSError | None = None

    @classmethod
    def take_over(cls, name: str) -> "Output":
        """Put one behind sys.stdout or sys.stderr."""
        old = getattr(sys, name)  # None if it was closed, and then every write is to fail
        raw = cls(old.fileno() if old else os.open(os.devnull, os.O_RDONLY), "w", closefd=False)
        encoding = old.encoding if old else None
        text = io.TextIOWrapper(io.BufferedWriter(raw), encoding, "backslashreplace", line_buffering=True)
        setattr(sys, name, text)
        return raw

    def write(self, data: Any, /) -> int:
        try:
            return super().write(data)
        except OSError as error:
            if error.errno != errno.EPIPE:  # that reader has had all that it wanted
                self.error = error
            return len(data)
