"""A seeded property test: whatever a family of forks has been through, an erase takes just what it should."""

import os
import random

import pytest

from tests.support.repos import backdate, git, make_repo, try_git
from tests.tasks.erase.conftest import SECRET, files_holding

SEEDS = int(os.environ.get("GCLANE_TEST_FAMILIES", "3"))
DEEDS, MOST_FORKS = 30, 3
BRANCHES = ("refs/heads/one", "refs/heads/two", "refs/tags/v1", "refs/pull/1/head")


class Family:
    """Every commit is made in `origin`, which so knows all objects and what leads to what."""

    def __init__(self, site, chance):
        self.site, self.chance, self.server = site, chance, site.serve()
        options = ("--bare", f"--object-format={chance.choice(('sha1', 'sha256'))}")
        self.origin = make_repo(site.home / "origin.git", commits=0, options=options)
        self.repos, self.commits = [site.repo(commits=0, options=options)], []
        self.secret = git(self.origin, "hash-object", "-w", "--stdin", stdin=SECRET)
        turn_gits_gc_off(self.repos[0])
        self._send(self.repos[0], "refs/heads/main", self._commit(chance.randbytes(200_000)))
        self._send(self.repos[0], BRANCHES[0], self._commit(SECRET))

    def act(self):
        deeds = (
            [self.push] * 4
            + [self.delete, self.gc] * 2
            + [self.fork, self.repack, self.configure, self.share]
        )
        self.chance.choice(deeds)(self.chance.choice(self.repos))

    def push(self, repo):
        # The second is stored as a delta against the secret, or the other way round.
        contents = (SECRET, SECRET[:-2] * 9, self.chance.randbytes(50), self.chance.randbytes(120_000))
        self._send(repo, self.chance.choice(BRANCHES), self._commit(self.chance.choice(contents)))

    def delete(self, repo):
        git(repo, "update-ref", "-d", self.chance.choice(BRANCHES))

    def fork(self, repo):
        if len(self.repos) <= MOST_FORKS:
            self.repos.append(fork := self.site.root / f"forks/{len(self.repos)}.git")
            how = self.chance.choice(("--local", "--shared", "--no-local"))
            git(repo, "clone", "-q", "--mirror", "--template=", how, ".", fork)
            turn_gits_gc_off(fork)

    def repack(self, repo):
        git(repo, "repack", "-dql", *self.chance.choice(([], ["--cruft"], ["--write-midx"])))
        try_git(repo, "commit-graph", "write", "--reachable")

    def configure(self, repo):
        git(
            repo,
            "config",
            *self.chance.choice((("core.logAllRefUpdates", "always"), ("receive.unpackLimit", "1"))),
        )

    def gc(self, repo):
        if self.chance.random() < 0.5:
            backdate(repo, 20)
        self.job("gc", repo=str(repo), full=self.chance.random() < 0.7)

    def expire(self, repo):
        for ref in BRANCHES:
            git(repo, "update-ref", "-d", ref)
        backdate(repo, 20)
        self.job("gc", repo=str(repo), full=True)

    def share(self, repo):
        self.job("share")

    def job(self, kind, **body):
        job = self.server.wait(self.server.http.post(f"/v1/queues/{kind}/jobs", json=body).json())
        assert job["state"] == "done", job["error"]
        return job["report"]

    def leading(self):
        """The objects that cannot be whole without the secret."""
        return {
            id
            for id in objects_of(self.origin)
            if self.secret in git(self.origin, "rev-list", "--objects", id)
        }

    def _commit(self, content):
        tree = git(self.origin, "hash-object", "-w", "--stdin", stdin=content)
        for entry in ("100644 blob {}\tfile", "040000 tree {}\tfolder")[: self.chance.randint(1, 2)]:
            tree = git(self.origin, "mktree", stdin=entry.format(tree).encode())
        parents = {self.chance.choice(self.commits[:1] + self.commits[-4:]) for _ in self.commits[:2]}
        parents = sorted(parents, key=self.commits.index)[: self.chance.choice((1, 1, 2))]
        options = (word for parent in parents for word in ("-p", parent))
        self.commits.append(git(self.origin, "commit-tree", *options, tree, stdin=b"%d" % len(self.commits)))
        return self.commits[-1]

    def _send(self, repo, ref, commit):
        git(self.origin, "push", "--force", repo, f"{commit}:{ref}")


def turn_gits_gc_off(repo):
    git(repo, "config", "receive.autogc", "false")


def objects_of(repo):
    """With those that it borrows, and those in its limbo."""
    found = set(git(repo, "cat-file", "--batch-all-objects", "--batch-check=%(objectname)").split())
    for index in repo.glob("gclane-limbo/*.idx"):
        format = f"--object-format={git(repo, 'rev-parse', '--show-object-format')}"
        found.update(git(repo, "show-index", format, stdin=index.read_bytes()).split()[1::3])
    return found


def links_of(repo):
    return {pack.stat().st_ino for pack in repo.glob("objects/pack/*.pack") if pack.stat().st_size > 200_000}


@pytest.mark.parametrize("seed", range(SEEDS))
@pytest.mark.soak
def test_the_secret_and_what_leads_to_it_go_and_all_else_stays(site, seed):
    family = Family(site, random.Random(seed))
    for _ in range(DEEDS):
        family.act()
    for repo in family.repos[seed % 2 :: 2]:
        family.expire(repo)
    leading, kept = family.leading(), {}
    holders = {each["repo"]: each["refs"] for each in family.job("find", ids=[family.secret])["found"]}
    for repo in family.repos:
        refs = dict(
            map(str.split, git(repo, "for-each-ref", "--format=%(refname) %(objectname)").splitlines())
        )
        held = {ref for ref, id in refs.items() if id in leading}
        assert set(holders.get(str(repo.relative_to(site.root)), ())) == held
        for ref in held - {"refs/pull/1/head"}:
            git(repo, "update-ref", "-d", ref)
        kept[repo] = objects_of(repo) - leading, {ref for ref in refs if ref not in held}
    large_packs = len(set().union(*map(links_of, family.repos)))

    report = family.job("erase", ids=[family.secret], drop_refs=True, confirm="erase")

    assert report["after"]["answer"] == "nowhere" and not files_holding(site.root, family.secret)
    assert len(set().union(*map(links_of, family.repos))) <= large_packs
    for repo, (objects, refs) in kept.items():
        assert objects_of(repo) == objects
        assert set(git(repo, "for-each-ref", "--format=%(refname)").split()) == refs
        family.job("check", repo=str(repo), full=True)
        family.job("gc", repo=str(repo), full=True)
