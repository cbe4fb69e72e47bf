"""Random boxes, built by real pushes on small disks. Every figure is held against the disk.

GCLANE_TEST_DISKS sets how many, and GCLANE_TEST_SEED the first seed.
"""

import os
import random

import pytest

from tests.support.disks import small_disk
from tests.support.gitea import Gitea
from tests.support.repos import backdate, git, is_whole
from tests.tasks.space.rig import MB, Pusher, assert_near, new_repo

FIRST_SEED = int(os.environ.get("GCLANE_TEST_SEED", "0"))
SEEDS = range(FIRST_SEED, FIRST_SEED + int(os.environ.get("GCLANE_TEST_DISKS", "6")))
# For each repository that a command works in: its record, and the indexes of two packs.
SLACK = 80_000
GCS = ([], [], ["--full"], ["--grace", "0s", "--force"], ["--grace", "13d"])


def work_in(repo, pusher, chance):
    def abandon():
        pusher.add_binary(chance.randint(MB, 5 * MB), "dump", as_pack=chance.random() < 0.5)
        if chance.random() < 0.4:
            git(repo, "repack", "-adq")
        pusher.delete("dump")

    deeds = {
        lambda: [pusher.edit(30) for _ in range(chance.randint(2, 6))]: 3,
        lambda: [pusher.edit(4) for _ in range(chance.randint(2, 8))]: 3,
        lambda: pusher.add_binary(chance.randint(MB // 2, 3 * MB), as_pack=chance.random() < 0.5): 2,
        abandon: 3,
        lambda: git(repo, "repack", "-dq", "--cruft"): 1,
        lambda: git(repo, "pack-objects", "-q", "--all", "--window=0", "objects/pack/pack"): 1,
    }
    for deed in chance.choices(list(deeds), list(deeds.values()), k=chance.randint(2, 4)):
        deed()


class Judge:
    """Runs commands, and holds what they had promised against the disk."""

    def __init__(self, site, disk, repos):
        self.site, self.disk, self.repos = site, disk, repos
        self.refs = [git(repo, "for-each-ref") for repo in repos]

    def run(self, *command, touched=None):
        """The last job, and what the disk has gained."""
        os.sync()
        free, was_nearly_full = self.disk.free, self.disk.is_nearly_full
        job = self.site.json(*command)[-1]
        os.sync()
        freed = self.disk.free - free
        print(*command, f"with {free:,} free: {freed:,};", job["error"] or job["report"])
        assert job["error_code"] in (None, "no-space", "incomplete"), job["error"]
        assert not was_nearly_full or freed >= -SLACK * (touched or len(self.repos)), "it took space"
        assert [git(repo, "for-each-ref") for repo in self.repos] == self.refs
        assert all(is_whole(repo, "--all") for repo in self.repos)
        return job, freed

    def gc(self, repo, flags):
        name = str(repo.relative_to(self.site.root))
        listed = self.site.json("repos", name)[0]["reclaimable"]
        (plan,) = self.site.json("gc", name, *flags, "--dry-run")
        print(plan)
        job, freed = self.run("gc", name, *flags, touched=1)
        assert plan["fits"] == (job["state"] == "done")
        if plan["fits"]:
            assert all(note["code"] != "no-space" for note in job["report"]["notes"])
            assert_near(plan["frees"], freed, "the dry run")
            if not flags:
                assert_near(listed, freed, "the list")

    def share(self):
        families = self.site.json("share", "--dry-run")[0]["report"]["families"]
        print(families)
        job, freed = self.run("share")
        assert all(family["fits"] for family in families) == (job["state"] == "done")
        assert_near(sum(family["saving"] for family in families if family["fits"]), freed, "the preview")
        assert_near(job["report"]["bytes_reclaimed"], freed, "the report")

    def free(self):
        job, freed = self.run("space", "--free")
        assert_near(job["report"]["bytes_reclaimed"], freed, "the report")
        if job["state"] == "done":
            left = {way["code"]: way["size"] for way in job["report"]["ways"]}
            assert_near(left.get("limbo", 0), self.run("space", "--delete", "limbo", "--yes")[1], "limbo")
            job, freed = self.run("gc", "--grace", "0s", "--force")
            if not self.site.json("history", "--failed"):
                assert_near(sum(left.get(code, 0) for code in ("unreachable", "just-lost")), freed, "garbage")

    def everything(self, chance):
        for repo in chance.sample(self.repos, len(self.repos)):
            self.disk.leave(chance.choice((1, 3, 8, 14, 25, 60)) * MB)
            self.gc(repo, chance.choice(GCS))
        for command in chance.sample((self.share, self.free), 2):
            self.disk.leave(chance.choice((2, 8, 14, 30)) * MB)
            command()


@pytest.mark.soak
@pytest.mark.parametrize("seed", SEEDS)
def test_every_figure_holds(site, seed):
    chance = random.Random(seed)
    with small_disk(site.root, 160, ("tmpfs", "ext4")[seed % 2]) as disk:
        repos = []
        for number in range(3):
            repo, pusher = new_repo(site, f"user{number}/app.git", chance)
            work_in(repo, pusher, chance)
            repos.append(repo)
            if how := chance.choice((None, None, "--local", "--no-local")):
                git(site.root, "clone", "-q", "--bare", "--template=", how, repo, f"forks/{number}.git")
                repos.append(site.root / f"forks/{number}.git")
                pusher.edit(chance.choice((3, 30)))
        backdate(site.root, chance.choice((0, 0, 6, 20)))
        Judge(site, disk, repos).everything(chance)


@pytest.mark.soak
def test_every_figure_holds_under_gitea(site):
    chance, gitea = random.Random(FIRST_SEED), Gitea(site.home / "gitea")
    gitea.root.mkdir(parents=True, exist_ok=True)
    with small_disk(gitea.root, 160) as disk:
        os.chown(gitea.root, gitea.user.pw_uid, gitea.user.pw_gid)
        with gitea:
            site.root, repos = gitea.root, []
            site.env |= gitea.settings
            for name in ("alice", "bob", "carol"):
                gitea.create_user(name)
            for name in ("alice", "bob"):
                repos.append(gitea.create_repo(name, "app"))
                pusher = Pusher(site.home / name, gitea.push_url(name, "app"), chance)
                for _ in range(5):
                    pusher.edit(30)
                pusher.add_binary(3 * MB, "dump")
                pusher.delete("dump")
            gitea.api("POST", "/repos/alice/app/forks", "carol", name="app")
            Judge(site, disk, [*repos, gitea.root / "carol/app.git"]).everything(chance)
