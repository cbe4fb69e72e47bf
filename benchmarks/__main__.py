"""Measure gclane beside its peers. Run it from a clone, on a quiet machine. Exits with 1 after a miss."""

import argparse
import inspect
import os
import pkgutil
import platform
import re
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from importlib import import_module
from multiprocessing import get_context
from pathlib import Path

import psutil

import benchmarks
from benchmarks.figures import show
from benchmarks.rig import figures_of
from gclane.git.program import find_git
from gclane.util.errors import Refused

NOT_BENCHMARKS = ("__main__", "figures", "histories", "rig", "user")


def machine() -> str:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return (
        f"{len(os.sched_getaffinity(0))} CPUs ({model[1] if model else platform.machine()}), "
        f"{psutil.virtual_memory().total / 1e9:.0f} GB, Linux {platform.release()}, "
        f"Python {platform.python_version()}, load {os.getloadavg()[0]:.1f}"
    )


def main() -> int:
    known = [
        each.name for each in pkgutil.iter_modules(benchmarks.__path__) if each.name not in NOT_BENCHMARKS
    ]
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"{', '.join(known)}; default: all")
    parser.add_argument(
        "--repo", metavar="PATH", help="a real repository for large, check, log and space; it is only read"
    )
    parser.add_argument("--quick", action="store_true", help="tiny sizes, to see that the benchmarks work")
    options = parser.parse_intermixed_args()
    if unknown := [name for name in options.names if name not in known]:
        parser.error(f"there is no benchmark {unknown[0]!r}; choose from {', '.join(known)}")
    if options.repo is not None and not os.path.isdir(options.repo):
        parser.error(f"--repo {options.repo!r} is not a folder")
    try:
        program, version = find_git(os.environ.get("GCLANE_GIT", "git"))
    except Refused as refusal:
        parser.error(str(refusal))
    print(f"{machine()}\nGit {version[0]}.{version[1]} ({program}), for gclane and its peers alike")
    if options.quick:
        print("These are quick sizes: the figures and verdicts mean nothing.")

    missed, broken = [], []
    for name in options.names or known:
        print(f"\n== {name}", flush=True)
        start = time.monotonic()
        try:
            run = import_module(f"benchmarks.{name}").run
            taken = {
                key: value for key, value in vars(options).items() if key in inspect.signature(run).parameters
            }
            if options.quick and "quick" not in taken and not options.names:
                print("(left out: it has no quick size)")
                continue
            # A process each, so that none inherits the memory or the threads of another.
            with ProcessPoolExecutor(1, get_context("spawn")) as pool:
                figures = pool.submit(figures_of, name, taken).result()
        except Exception as error:
            print(f"FAILED: {error}")
            broken.append(name)
            continue
        show(figures)
        print(f"({time.monotonic() - start:.0f} s)")
        missed += (figure.work for figure in figures if figure.missed)
    lines = [*(f"MISSED: {work}" for work in missed), *(f"FAILED: {name}" for name in broken)]
    print("", *lines or ["Every limit was met."], sep="\n")
    return 1 if lines else 0


if __name__ == "__main__":
    sys.exit(main())
