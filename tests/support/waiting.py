import time

import psutil


def eventually(probe, patience=60):
    """The first true value of `probe`. The limit only turns a hang into a failure."""
    give_up = time.monotonic() + patience
    while time.monotonic() < give_up:
        if result := probe():
            return result
        time.sleep(0.02)
    raise AssertionError("it never happened")


def is_gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True
