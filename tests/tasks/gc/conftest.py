import os
import subprocess
from dataclasses import replace

import pytest

from gclane.queue.kind import Context
from gclane.repo.policy import GcPolicy
from gclane.tasks.gc.order import GcOrder
from gclane.tasks.gc.run import gc_one
from gclane.tasks.restore.task import restore
from gclane.util.errors import JobFailure
from tests.support.programs import need, need_root
from tests.support.repos import GIT, GIT_COMMAND, GIT_ENV, add_commit, backdate, git, is_whole, make_repo
from tests.support.waiting import eventually


class Site:
    """A root full of scratch repositories, and gcs of them."""

    def __init__(self, home):
        self.home, self.root = home, home / "root"
        self.root.mkdir()
        self.policy = GcPolicy(root=str(self.root), git=GIT)
        self.faults = []  # a path for each, which exists once it has fired

    def repo(self, name="alice/app.git", **options):
        return make_repo(self.root / name, **options)

    def run(self, repo, *, full=False, grace=None, context=None, **policy):
        order = GcOrder(str(repo), full, grace)
        return gc_one(order, context or Context(), replace(self.policy, **policy))

    def gc(self, repo, **options):
        """A gc that has to succeed, and to leave the repository whole and unlocked."""
        report = self.run(repo, **options)
        git(repo, "fsck", "--full", "--no-dangling")
        assert not [
            *repo.glob("**/gc.pid*"),
            *repo.glob("**/maintenance.lock"),
            *repo.glob("**/.tmp-gclane*"),
        ]
        return report

    def notes(self, repo, **options):
        return {note.code: note.message for note in self.gc(repo, **options).notes}

    def failure(self, repo, **options):
        with pytest.raises(JobFailure) as raised:
            self.run(repo, **options)
        return raised.value

    def restore(self, repo):
        return restore(str(repo), self.policy)

    def packed_branch(self, repo, size=200_000):
        tip = add_commit(repo, "doomed", size)
        git(repo, "repack", "-adq")
        return tip

    def large_pack_and_a_copy(self, repo):
        """A large pack, and a small one that repeats one of its blobs, as a push's completed pack does."""
        add_commit(repo, size=500_000)
        git(repo, "repack", "-adq")
        (large,) = repo.glob("objects/pack/*.pack")
        own = git(repo, "hash-object", "-w", "--stdin", stdin=b"only in the small pack")
        ids = f"{git(repo, 'rev-parse', 'main~:data')}\n{own}\n"
        small = git(repo, "pack-objects", "objects/pack/pack", stdin=ids.encode())
        git(repo, "prune-packed")
        return large, repo / f"objects/pack/pack-{small}.pack"

    def abandon(self, repo, days=30):
        git(repo, "update-ref", "-d", "refs/heads/doomed")
        backdate(repo, days)

    def with_garbage(self, days=30, **options):
        """A repository, and the tip of a packed branch that was deleted so many days ago."""
        repo = self.repo(**options)
        tip = self.packed_branch(repo)
        self.abandon(repo, days)
        return repo, tip

    def in_cruft(self):
        """A repository whose cruft pack holds a branch that expired long ago."""
        repo, tip = self.with_garbage()
        git(repo, "repack", "-dq", "--cruft")
        return repo, tip

    def in_limbo(self):
        repo, tip = self.in_cruft()
        add_commit(repo)
        assert "in-limbo" in self.notes(repo)
        assert not is_whole(repo, tip)
        return repo, tip

    def intercept(self, words, before="", after=""):
        """Run shell code, once, around the first Git command that has these words. `$git` is a plain Git."""
        plain = " ".join(["env", "-i", *(f"{key}={value}" for key, value in GIT_ENV.items()), *GIT_COMMAND])
        script = self.home / f"git-{os.urandom(4).hex()}"
        script.write_text(
            f'#!/bin/sh\ngit="{plain}"\nset -f\n'
            f'case "$*" in *"{words}"*) mkdir {script}.done 2>/dev/null || exec {GIT} "$@";;\n'
            f'*) exec {GIT} "$@";; esac\n'
            f'{{ :\n{before}\n}} </dev/null >&2\n{GIT} "$@" || exit\n{{ :\n{after}\n}} </dev/null >&2\n'
        )
        script.chmod(0o755)
        self.policy = replace(self.policy, git=str(script))
        self.faults.append(script.with_suffix(".done"))
        return self.faults[-1]


@pytest.fixture
def site(home, monkeypatch):
    for name in ("HOME", "XDG_CONFIG_HOME"):
        monkeypatch.setenv(name, str(home))
    yield (site := Site(home))
    assert all(fault.exists() for fault in site.faults), "an intercepted command was never run"


@pytest.fixture(params=[False, True], ids=["ordinary", "full"])
def full(request):
    return request.param


@pytest.fixture
def held_push(site):
    """Starts a push that waits in a hook. Git runs `update` after it has checked the objects, and
    `reference-transaction` with the ref locked. A `contained` push sees the root at another path.
    """
    hold, pushes = site.home / "hold", []

    def start(repo, refspec, hook_name, *, contained=False):
        (hook := repo / "hooks" / hook_name).parent.mkdir()
        wait = f"touch {hold}; while [ -e {hold} ]; do sleep 0.02; done"
        hook.write_text(f"#!/bin/sh\ncase $1 in prepared|refs/*) {wait};; esac\n")
        hook.chmod(0o755)
        # By negotiating, the client learns that the objects are there, and sends none.
        command = [*GIT_COMMAND, "-c", "push.negotiate=true", "push", "-q", ".", refspec]
        if contained:
            need_root()
            (volume := site.home / "volume").mkdir()
            enter = f'mount --bind {repo} {volume} && cd {volume} && exec "$@"'
            command = [need("unshare"), "-m", "sh", "-c", enter, "sh", *command]
        pushes.append(subprocess.Popen(command, cwd=repo, env=GIT_ENV))
        eventually(hold.exists)
        return pushes[-1], lambda: hold.unlink(missing_ok=True)

    yield start
    hold.unlink(missing_ok=True)
    for push in pushes:
        push.wait()
