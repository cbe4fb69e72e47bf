"""A systemd of the test's own, as process 1 of new namespaces, on a copy-on-write view of this machine.

It has its own network, /dev, /run and control group, and no unit but those that a test installs.
"""

import os
import signal
import subprocess
import sys
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from gclane.util.watch import mounts
from tests.support.programs import lacking, need, need_root
from tests.support.waiting import eventually

BOOT = """
set -e
mount -t tmpfs tmpfs "$1" && cd "$1" && mkdir upper work root
mount -t overlay overlay -o lowerdir=/,upperdir=upper,workdir=work root && cd root
for folder in dev run tmp srv etc/systemd/system; do mount -t tmpfs -o mode=755 tmpfs $folder; done
for node in null zero full random urandom tty; do cp -a /dev/$node dev/; done
mkdir dev/pts && mount -t devpts -o newinstance,ptmxmode=666 devpts dev/pts && ln -s pts/ptmx dev/ptmx
mkdir dev/shm && mount -t tmpfs tmpfs dev/shm && chmod 1777 tmp
shift
for folder; do (umask 022 && mkdir -p ".$folder"); done
for folder; do while [ "$folder" != / ]; do folder=$(dirname "$folder"); chmod o+rx ".$folder"; done; done
for folder; do mount --bind -o ro "$folder" ".$folder"; done
# A unit's PrivateTmp would hide a checkout that lies in /tmp.
mkdir etc/systemd/system/service.d
printf '[Service]\\nBindReadOnlyPaths="%s"\\n' "$@" >etc/systemd/system/service.d/checkout.conf
mount -t proc proc proc && mount --bind -o ro proc/sys proc/sys
mount -t sysfs -o ro sysfs sys && mount -t cgroup2 cgroup2 sys/fs/cgroup
for target in sysinit basic multi-user; do
    printf '[Unit]\\nDefaultDependencies=no\\n' >etc/systemd/system/$target.target
done
mkdir old && pivot_root . old && umount -l /old
exec env -i container=test SYSTEMD_UNIT_PATH=/etc/systemd/system SYSTEMD_GENERATOR_PATH=/none \
    /lib/systemd/systemd --unit=multi-user.target --log-target=null
"""


@contextmanager
def booted(folder, *more_visible):
    """Gives a function that runs a shell command in there, as root."""
    need_root(), need("systemctl")
    tree = next((point for point, kind in mounts().items() if kind == "cgroup2"), None) or lacking("cgroup2")
    (group := Path(tree, f"gclane-test-{os.getpid()}")).mkdir()
    folder.mkdir()
    visible = sorted(
        {sys.base_prefix, sys.prefix, str(Path(__file__).parents[2]), *map(str, more_visible)} - {"/usr"}
    )
    namespaces = ["--pid", "--fork", "--kill-child", "--mount", "--net", "--uts", "--ipc", "--cgroup"]
    joining = ["sh", "-c", f'echo $$ >{group}/cgroup.procs && exec "$@"', "sh"]
    outer = subprocess.Popen(
        [*joining, need("unshare"), *namespaces, "sh", "-c", BOOT, "sh", folder, *visible]
    )

    def run(script):
        assert outer.poll() is None, "systemd did not start"
        entering = [need("nsenter"), f"--target={first.pid}", "--all", "--root", "--wd"]
        env = {"PATH": f"{Path(sys.executable).parent}:/usr/sbin:/usr/bin:/sbin:/bin", "HOME": "/root"}
        return subprocess.run([*entering, "sh", "-ec", script], env=env, capture_output=True, text=True)

    try:
        (first,) = eventually(psutil.Process(outer.pid).children)
        eventually(lambda: outer.poll() is not None or first.name() == "systemd")
        eventually(lambda: run("systemctl is-active multi-user.target").returncode == 0)
        yield run
    finally:
        outer.send_signal(signal.SIGKILL)
        outer.wait()
        eventually(lambda: "populated 0" in (group / "cgroup.events").read_text())
        for below, _, _ in os.walk(group, topdown=False):
            with suppress(FileNotFoundError):
                os.rmdir(below)
