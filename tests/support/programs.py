"""Programs that some tests need. Without them a test is skipped, except in CI, where it fails."""

import os
import shutil

import pytest


def lacking(what):
    if os.environ.get("GCLANE_TEST_NO_SKIPS"):
        pytest.fail(f"needs {what}")
    pytest.skip(f"needs {what}")


def need(program, *folders):
    """The path of a program on PATH or in one of the folders."""
    search = os.pathsep.join([os.environ["PATH"], *map(str, folders)])
    return shutil.which(program, path=search) or lacking(program)


def need_root():
    if os.geteuid() != 0:
        lacking("root")
