import time

import psutil


def eventually(probe, patience=60):
    """The first true value of `probe`. The limit only turns a hang into a failure."""
    started = time.monotonic()
    while (waited := time.monotonic() - started) < patience:
        if result := probe():
            return result
        time.sleep(min(0.02 + waited / 10, 0.2))  # a probe of Gitea starts several Gits
    raise AssertionError("it never happened")


def is_gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True
