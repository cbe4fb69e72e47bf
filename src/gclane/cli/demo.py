"""The demo: real, untidy repositories, ten owners who all press gc twice, and a lost branch."""

import os
import random
import signal
import subprocess
import tempfile
import threading
import time
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from pathlib import Path

from gclane.cli.ending import INTERRUPTED_STATUS
from gclane.cli.follow import Follower
from gclane.cli.show import say, when
from gclane.cli.target import local_caller
from gclane.client import Client
from gclane.doctor.autogc import OFF
from gclane.git.program import find_git
from gclane.settings import Address, Settings, load_settings
from gclane.util.units import DAY
from gclane.web import server
from gclane.web.server_app import ServerApp

PRESSED = [
    "apps/android",
    "apps/ios",
    "data/models",
    "data/pipeline",
    "docs/handbook",
    "infra/ansible",
    "infra/terraform",
    "platform/api",
    "platform/billing",
    "web/storefront",
]
LEFT_FOR_THE_CONSOLE = ["docs/blog", "platform/search", "web/design-system"]


def run_demo(listen: str | None, stay: bool) -> None:
    """Serve a scratch box and play the demo on it. With `stay`, go on serving until Ctrl-C."""
    own_settings = load_settings(listen=listen)
    git = find_git(own_settings.git)[0]
    with tempfile.TemporaryDirectory(prefix="gclane-demo-") as scratch:
        root = Path(scratch, "git").resolve()
        say(f"Making untidy repositories in {root}")
        for name in (*PRESSED, *LEFT_FOR_THE_CONSOLE):
            _make_untidy(git, root / f"{name}.git", random.Random(name))
        # Little is taken from the user's settings, so that no real database or webhook hears of the demo.
        address = own_settings.listen if listen else Address("127.0.0.1", 0)
        settings = Settings(
            root=str(root),
            state=f"{scratch}/state",
            git=git,
            lock=own_settings.lock,
            listen=address,
            auto=False,
        )
        shown: Future[None] = Future()

        def show(app: ServerApp) -> None:
            try:
                _press_twice(app)
                _lose_a_branch(app, git, root)
                if stay:
                    say(f"The console is up, with three repositories left to press: {app.sign_in_link()}")
                    say("Ctrl-C ends the demo and removes the scratch box.")
                shown.set_result(None)
            except BaseException as error:
                shown.set_exception(error)
            if not stay or shown.exception():
                os.kill(os.getpid(), signal.SIGTERM)

        server.serve(
            lambda: settings,
            local_caller(),
            lambda app: threading.Thread(target=show, args=[app], daemon=True).start(),
            monitored=False,  # its advice on the user's Git config is not about this scratch box
        )
        if not shown.done():
            raise SystemExit(INTERRUPTED_STATUS)
        shown.result()


def _press_twice(app: ServerApp) -> None:
    """Have ten owners ask for a gc twice, all at once, and show the jobs that this makes."""
    tokens = {name: app.tokens.create(name.partition("/")[0]).secret for name in PRESSED}

    def press(name: str) -> str:
        with Client(app.url, tokens[name]) as owner:
            return owner.gc(name).id

    say("Ten owners press gc at once, and each presses twice.")
    with Client(app.url, app.tokens.create(None, "demo").secret) as admin:
        admin.pause()  # these gcs are so short that one could end between its two presses
        with ThreadPoolExecutor(2 * len(PRESSED)) as crowd:
            ids = list(crowd.map(press, PRESSED * 2))
        jobs = admin.jobs(live=True).items
        admin.resume()
        with Follower(admin, local=False, as_json=False) as follower:
            for job in jobs:
                follower.add(job)
            follower.wait()
            follower.total()
        queue = admin.queue()
    say(f"{len(ids)} presses made {len(set(ids))} jobs. {queue.runs} ran, {queue.peak_in_flight} at a time.")


def _lose_a_branch(app: ServerApp, git: str, root: Path) -> None:
    """Delete a main branch, and restore it as its owner would."""
    name = PRESSED[0]
    say()
    say(f"A bad day: the owner of {name} deletes its main branch, and has no clone.")
    _git(git, root / f"{name}.git", "update-ref", "-d", "refs/heads/main")
    with Client(app.url, app.tokens.create(name.partition("/")[0]).secret) as owner:
        lost = owner.lost(name).items[0]
        until = when(lost.restorable_until)
        say(f"{lost.ref}  {lost.how}  {lost.commit[:10]}  {lost.subject}  restorable until {until}")
        with Follower(owner, local=False, as_json=False) as follower:
            follower.add(owner.restore_ref(name, "main"))
            follower.wait()


def _git(git: str, repo: Path, *arguments: str, stdin: bytes = b"") -> None:
    env = {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"}
    subprocess.run([git, *arguments], cwd=repo, input=stdin, env=env, check=True, capture_output=True)


def _make_untidy(git: str, repo: Path, chance: random.Random) -> None:
    """Make a repository with loose history and loose tags.

    Some also get a deleted branch, or the remains of a killed repack. All files are backdated.
    """
    run = partial(_git, git, repo)

    def commit(branch: str, path: str, content: bytes) -> bytes:
        header = f"commit refs/heads/{branch}\ncommitter Demo <demo@example.invalid> now\ndata 7\nChange\n"
        return f"{header}M 644 inline {path}\ndata {len(content)}\n".encode() + content + b"\n"

    repo.mkdir(parents=True)
    run("init", "--bare", "--initial-branch=main", "--template=")
    for key, value in OFF.items():  # as doctor --fix would
        run("config", key, value)
    stream, text = b"", b""
    for number in range(chance.randrange(60, 400)):
        text += f"line {number}: {chance.random()}\n".encode()
        stream += commit("main", f"src/part{number % 7}.txt", text)
        if number % 25 == 0:
            stream += f"reset refs/tags/v{number}\nfrom refs/heads/main\n".encode()
    run("-c", "fastimport.unpackLimit=10000", "fast-import", "--date-format=now", stdin=stream)
    if chance.random() < 0.6:
        mistake = commit("mistake", "dump.bin", chance.randbytes(chance.randrange(2, 9) * 10**6))
        run("-c", "fastimport.unpackLimit=0", "fast-import", "--date-format=now", stdin=mistake)
        run("update-ref", "-d", "refs/heads/mistake")
    if chance.random() < 0.4:
        (repo / "objects/pack/tmp_pack_killed").write_bytes(chance.randbytes(1_500_000))
    then = time.time() - chance.choice((8, 30, 30)) * DAY
    for path in repo.rglob("*"):
        os.utime(path, (then, then))
