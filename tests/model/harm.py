"""A bad day on a random box: any file is damaged, jobs go on for a while, and the admin repairs it."""

import re
import shutil
from collections import defaultdict

from gclane.util.errors import Refused
from tests.model import driver, oracles
from tests.model.box import refs_of
from tests.support.repos import git
from tests.tasks.damage.harm import damage_file


def bad_day(admin):
    box, chance = admin.box, admin.chance
    victim, backups = box.any_repo(), {}
    for repo in box.repos:
        backups[repo.name] = backup = box.home / "backups" / repo.name
        shutil.rmtree(backup, ignore_errors=True)
        git(box.home, "clone", "-q", "--mirror", "--template=", "--no-local", repo.path, backup)
        if (repo.path / "lfs").exists():
            shutil.copytree(repo.path / "lfs", backup / "lfs")
    settings = {name: (victim.path / name).read_bytes() for name in ("HEAD", "config")}
    alternates = victim.path / "objects/info/alternates"
    lenders = alternates.read_bytes() if alternates.exists() else b""
    if is_known := chance.random() < 0.85:
        if chance.random() < 0.5:
            assert admin.check(victim)
        with driver.command(admin.settings) as service:
            service.scan()
    file = _any_file(victim.path, chance)
    box.tell("damage", damage_file(file, chance), file.relative_to(box.root))
    box.is_harmed = True
    for _ in range(chance.choice((0, 0, 2, 5))):
        jobs = admin.gc, admin.gc, admin.sweep, admin.check, admin.share, admin.prune, admin.backups.back_up
        chance.choice((*jobs, box.wait, box.wait))()
    gave_up = False
    if file == alternates:  # a garbled path can pass for a container's, and the admin is told to correct it
        said = admin.ask("check", repo=victim.name, may_go_wrong=False).error or ""
        if "correct objects/info/alternates" in said:
            alternates.write_bytes(lenders)
    for repo in box.repos:  # lenders come first
        if admin.check(repo) or admin.repair(repo):
            continue
        if chance.random() < 0.3:
            assert admin.repair(repo, accept_loss=True), "there is no way out without a clone"
            gave_up = True
        elif not admin.repair(repo, source=str(backups[repo.name])):
            assert not (is_known and repo.refs), "a whole backup did not repair it"
            assert admin.repair(repo, accept_loss=True)
    for repo in box.repos:
        assert admin.check(repo)
        if is_known and not gave_up:
            _assert_no_ref_went_silently(admin, repo, file)
        lacking = {commit for commit in repo.uploads if not oracles.has_its_file(box, repo, commit)}
        assert (
            "/lfs/" in str(file) or not is_known or gave_up or lacking.isdisjoint(refs_of(repo.path).values())
        )
        repo.uploads -= lacking
        repo.refs, repo.promises = refs_of(repo.path), {}
        if not (repo.path / "objects/info/alternates").exists():
            repo.lender = None
    for (
        name,
        content,
    ) in settings.items():  # a change that Git can read is no damage, but would spoil the rest
        (victim.path / name).write_bytes(content)
    box.is_harmed = False


def _any_file(repo, chance):
    """Each sort of file is as likely as any other, however many of it there are."""
    sorts = defaultdict(list)
    for file in sorted(repo.rglob("*")):
        if file.is_file() and file.stat().st_size:
            name = str(file.relative_to(repo))
            sort = re.sub(r"^(refs|logs|gclane|lfs)/.*|/[0-9a-f]{2}/|0x\w+-|[0-9a-f]{8,}", r"\1", name)
            sorts[sort].append(file)
    return chance.choice(sorts[chance.choice(sorted(sorts))])


def _assert_no_ref_went_silently(admin, repo, file):
    """A lone ref file that is gone looks like a deletion, and is then lost work. All else is put back."""
    now = refs_of(repo.path)
    # A packed name that a loose ref hides can be garbled into a new one, with nothing lost.
    assert now.keys() <= repo.refs.keys() or file == repo.path / "packed-refs", "refs came from nowhere"
    for ref in (ref for ref in repo.refs if now.get(ref) != repo.refs[ref]):
        assert file == repo.path / ref and ref not in now, f"{ref} was not put back"
        try:
            listed = {(row.ref, row.commit) for row in admin.lost(repo)}
        except Refused:
            listed = set()
        assert (ref, repo.refs[ref]) in listed or not oracles.is_restorable(repo, [repo.refs[ref]])
