"""The verb that keeps heavy work out while a command, such as a backup, runs."""

import fcntl
import os
import signal
import subprocess

import click

from gclane.cli.show import complain
from gclane.cli.target import config_option, root_option
from gclane.queue.boxlock import BoxLock
from gclane.settings import load_settings

# As a shell reports them.
NOT_EXECUTABLE, NOT_FOUND, SIGNALLED = 126, 127, 128


# The options after the program are that program's.
@click.command(context_settings={"allow_interspersed_args": False})
@click.argument("command", metavar="-- COMMAND...", nargs=-1, required=True)
@root_option
@config_option
def hold(command: tuple[str, ...], root: str | None, config: str | None) -> None:
    """Run a command, such as a backup, while no gc runs. Exits as the command does."""
    fd = wait_for_box_lock(load_settings(config, root=root).lock)
    children: list[subprocess.Popen[bytes]] = []
    early_signals: list[int] = []

    def pass_on(number: int, frame: object) -> None:
        if children:
            children[0].send_signal(number)
        else:
            early_signals.append(number)

    signal.signal(signal.SIGINT, lambda *_: None)  # a terminal sends it to the command too
    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) is not signal.SIG_IGN:
            signal.signal(number, pass_on)
    try:
        # The command inherits the lock, so that it stays held if only this process is killed.
        with subprocess.Popen(command, pass_fds=[fd]) as child:
            children.append(child)
            for received in early_signals:
                child.send_signal(received)
        status = child.returncode if child.returncode >= 0 else SIGNALLED - child.returncode
    except OSError as error:
        complain(f"{command[0]} cannot be run ({error.strerror}). Give a program, as in: hold -- rsync ...")
        status = NOT_FOUND if isinstance(error, FileNotFoundError) else NOT_EXECUTABLE
    fcntl.flock(fd, fcntl.LOCK_UN)  # also for whatever the command left running
    os.close(fd)
    raise SystemExit(status)


def wait_for_box_lock(path: str) -> int:
    """Take the box lock, saying once who is waited for. Returns the descriptor that holds it."""
    told = set[str]()

    def keep_waiting(holder: str) -> bool:
        if not told:
            told.add(holder)
            complain(f"Waiting for {holder}.")
        return True

    fd = BoxLock(path).acquire(keep_waiting)
    assert fd is not None
    return fd
