"""Dates that hold, and the record of lost refs against a model. Days pass by moving times back."""

import os
import random
import re
import time

import pytest

from gclane.hosts.opening import open_repository
from gclane.queue.kind import Context
from gclane.scheduling.catalogue import Catalogue
from gclane.settings import Settings
from gclane.tasks.inspect.task import measure
from gclane.tasks.restore.lost import list_lost
from gclane.util.time import show_day
from gclane.util.units import DAY
from tests.support.clock import pass_days
from tests.support.repos import GIT, add_commit, du, git, is_whole

SEEDS = int(os.environ.get("GCLANE_TEST_MODELS", "4"))
GRACE_DAYS, LIMBO_DAYS = 14, 3


def lost(site, repo):
    with open_repository(str(repo), site.policy) as opened:
        return list_lost(opened)


def sweep(site):
    """What a server does when woken, and a sweep when run."""
    catalogue = Catalogue(Settings(root=str(site.root), git=GIT))
    catalogue.records_refs = True
    catalogue.recover()
    return [site.gc(site.root / name) for name in catalogue.neediest()]


def dates_in(texts):
    return {day for text in texts for day in re.findall(r"\d+ [A-Z][a-z]+ \d{4}", text or "")}


@pytest.mark.soak
def test_through_a_month_of_pushes_the_date_stays_and_the_space_comes_back_on_it(site):
    repo = site.repo()
    add_commit(repo, "mistake", 2_000_000)
    site.gc(repo)
    git(repo, "update-ref", "-d", "refs/heads/mistake")
    for day in range(30):
        add_commit(repo)
        if day:
            add_commit(repo, "draft"), sweep(site)
            git(repo, "update-ref", "-d", "refs/heads/draft")
        said = [
            part.note for part in measure(str(repo), Context(), site.policy).parts if part.size > 1_000_000
        ]
        reports = [*sweep(site), *([site.gc(repo)] if day % 5 == 1 else [])]
        if (left := GRACE_DAYS + LIMBO_DAYS - day) > 0:
            said += (note.message for report in reports for note in report.notes if "MB" in note.message)
            assert dates_in(said) == {show_day(time.time() + left * DAY)}, day
        assert (du(repo) > 2_000_000) is (left > 0), day
        pass_days(repo, 1)


def test_grace_counts_from_the_loss_though_no_gc_ran_between_it_and_later_pushes(site):
    tip = add_commit(repo := site.repo(), "topic", 300_000)
    site.gc(repo)
    git(repo, "update-ref", "-d", "refs/heads/topic")
    lost(site, repo)
    pass_days(repo, GRACE_DAYS)
    unexplained = add_commit(repo, "unseen")
    git(repo, "update-ref", "-d", "refs/heads/unseen")
    site.gc(repo)
    assert not is_whole(repo, tip) and is_whole(repo, unexplained)


def test_garbage_that_is_not_worth_a_repack_gets_no_date(site):
    add_commit(repo := site.repo(), size=3_000_000)
    add_commit(repo, "small", 150_000)
    site.gc(repo)
    git(repo, "update-ref", "-d", "refs/heads/small")
    (part,) = (
        part for part in measure(str(repo), Context(), site.policy).parts if part.kind == "unreachable"
    )
    assert "--full gives them a date" in part.note and not sweep(site)


def test_a_branch_that_is_revived_from_the_cruft_and_lost_again_gets_a_new_grace(site):
    tip = add_commit(repo := site.repo(), "topic", 300_000)
    site.gc(repo)
    git(repo, "update-ref", "-d", "refs/heads/topic")
    sweep(site)
    pass_days(repo, 13)
    git(repo, "update-ref", "refs/heads/topic", tip)
    lost(site, repo)
    git(repo, "update-ref", "-d", "refs/heads/topic")
    pass_days(repo, 2)
    site.gc(repo)
    assert is_whole(repo, tip)


def test_what_a_worktree_held_meanwhile_keeps_the_cautious_rule(site):
    tip = add_commit(repo := site.repo(), "topic", 300_000)
    git(repo, "-c", "core.logAllRefUpdates=false", "worktree", "add", "--detach", site.home / "tree", tip)
    site.gc(repo)
    git(repo, "update-ref", "-d", "refs/heads/topic")
    lost(site, repo)
    pass_days(repo, 20)
    git(repo, "worktree", "remove", site.home / "tree")
    add_commit(repo)
    site.gc(repo, full=True)
    assert is_whole(repo, tip)


@pytest.mark.parametrize("watched", [True, False], ids=["with a server", "without one"])
@pytest.mark.parametrize("seed", range(SEEDS))
@pytest.mark.soak
def test_nothing_goes_within_its_grace_and_every_loss_that_was_seen_is_listed(site, seed, watched):
    """A server looks after every change. A revival that nobody sees is a stated limit, and is left out."""
    chance, repo, today = random.Random(seed), site.repo(commits=1), 0
    refs, seen, parents, last_reached, losses = {}, {}, {}, {}, {}

    def history(tip):
        return {tip, *history(parents[tip])} if tip else set()

    def looked():
        for name, tip in seen.items():
            if tip not in history(refs.get(name)):
                losses[name, tip] = today
        for name, tip in list(losses):
            if tip in history(refs.get(name)):
                del losses[name, tip]
        seen.clear(), seen.update(refs)

    for _ in range(45):
        name, deed = f"refs/heads/{chance.choice('abc')}", chance.choice("pppfddrrggGlttt")
        reached = {commit for tip in refs.values() for commit in history(tip)}
        last_reached |= dict.fromkeys(reached, today)
        if deed in "pf":
            parent = refs.get(name) if deed == "p" else chance.choice([None, *sorted(reached)])
            git(repo, "update-ref", *([name, parent] if parent else ["-d", name]))
            refs[name] = add_commit(repo, name, chance.choice((100, 150_000)))
            parents[refs[name]] = parent
        elif deed == "d" and refs.pop(name, None):
            git(repo, "update-ref", "-d", name)
        elif deed == "r" and parents and is_whole(repo, tip := chance.choice(list(parents))):
            git(repo, "update-ref", name, tip)
            refs[name] = tip
        elif deed in "gG":
            site.gc(repo, full=deed == "G")
            looked()
        elif deed == "t":
            pass_days(repo, days := chance.choice((1, 5, 13)))
            today += days
        if watched or deed in "lr":
            looked()
            listed = {(row.ref, row.commit) for row in lost(site, repo) if row.event}
            recent = {tip for tip, day in last_reached.items() if day > today - GRACE_DAYS}
            assert {
                (name, tip)
                for name, tip in losses
                if tip in recent and today - losses[name, tip] < GRACE_DAYS
            } <= listed
        for commit, day in last_reached.items() if deed in "gG" else ():
            assert day <= today - GRACE_DAYS or is_whole(repo, commit)

    looked(), site.gc(repo, full=True)
    for days in (GRACE_DAYS, LIMBO_DAYS):
        pass_days(repo, days)
        add_commit(repo)
        site.gc(repo)
    reached = {commit for tip in refs.values() for commit in history(tip)}
    assert {commit for commit in parents if is_whole(repo, commit)} == reached
    assert not (repo / "gclane/lost.jsonl").exists()
