import re
import subprocess

from tests.support.repos import GIT_COMMAND, GIT_ENV, add_commit, backdate, git, is_whole


def unfiltered(repo):
    """How many commits `git log -- FILE` finds without a changed-path filter."""
    env = GIT_ENV | {"GIT_TRACE2_PERF": "1"}
    log = subprocess.run([*GIT_COMMAND, "log", "main", "--", "data"], cwd=repo, env=env, capture_output=True)
    counts = re.search(rb'"filter_not_present":(\d+),"maybe":(\d+)', log.stderr)
    total = int(git(repo, "rev-list", "--count", "main"))
    return total - 1 - int(counts[2]) if counts else total  # the first commit has no parent to differ from


def test_an_everyday_gc_adds_filters_for_new_commits_and_a_full_one_for_all(site):
    repo = site.repo(commits=12)
    git(repo, "gc", "-q")
    add_commit(repo), add_commit(repo)
    site.gc(repo)
    assert 0 < unfiltered(repo) <= 11
    site.gc(repo, full=True)
    assert unfiltered(repo) <= 0
    add_commit(repo)
    site.gc(repo)
    assert unfiltered(repo) <= 0


def test_an_expiry_keeps_a_graph_that_names_nothing_expired(site):
    repo, tip = site.in_cruft()
    git(repo, "commit-graph", "write", "--reachable", "--split")
    graphs = set(repo.glob("objects/info/commit-graphs/*.graph"))
    site.gc(repo)
    assert not is_whole(repo, tip) and graphs <= set(repo.glob("objects/info/commit-graphs/*.graph"))


def test_an_expiry_rewrites_a_graph_that_names_an_expired_commit(site):
    tip = site.packed_branch(repo := site.repo())
    git(repo, "commit-graph", "write", "--reachable", "--split")
    site.abandon(repo)
    git(repo, "repack", "-dq", "--cruft")
    backdate(repo, 30)
    site.gc(repo)
    git(repo, "commit-graph", "verify")
    assert not is_whole(repo, tip) and unfiltered(repo) <= 0
