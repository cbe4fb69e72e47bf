"""Random boxes live through random days, and every verdict of gclane's is held against its oracle.

GCLANE_TEST_BOXES sets how many, and GCLANE_TEST_SEED the first seed. A failure prints the box's story.
"""

import os
import random
from collections import Counter

import pytest

from gclane.git.program import find_git
from tests.model import driver, oracles
from tests.model.admin import Admin
from tests.model.box import Box
from tests.model.harm import bad_day
from tests.support.programs import need, need_root
from tests.support.repos import GIT

BOXES = int(os.environ.get("GCLANE_TEST_BOXES", "10"))
FIRST_SEED = int(os.environ.get("GCLANE_TEST_SEED", "0"))
# Enough for every sort of accident to have happened.
BOXES_PER_TEST = 5
STEPS = 30


def live(box, admin):
    deeds = {
        box.push: 8,
        box.push_to_lfs: 6,
        admin.prune: 5,
        box.force_push: 6,
        box.tag: 2,
        box.delete: 7,
        box.fork: 4,
        box.gits_own_gc: 4,
        box.wait: 6,
        admin.gc: 13,
        admin.sweep: 3,
        admin.mourn: 5,
        admin.lost: 3,
        admin.restore: 3,
        admin.check: 2,
        admin.repair: 1,
        admin.inspect: 1,
        admin.share: 2,
        admin.free_space: 1,
        admin.detach: 2,
        admin.purge: 1,
        admin.erase: 2,
        admin.backups.back_up: 7,
        admin.backups.verify: 1,
        lambda: bad_day(admin): 4,
    }
    for deed in box.chance.choices(list(deeds), list(deeds.values()), k=STEPS):
        deed()
        oracles.assert_nothing_lost(box)
    for repo in box.repos:
        assert admin.check(repo)
    admin.backups.restore_each()


@pytest.mark.parametrize("first", range(FIRST_SEED, FIRST_SEED + BOXES, BOXES_PER_TEST))
@pytest.mark.soak
def test_every_verdict_is_true(home, monkeypatch, first):
    need_root(), need("strace")
    for name in ("HOME", "XDG_CONFIG_HOME"):
        monkeypatch.setenv(name, str(home))
    driver.hurry(monkeypatch.setattr)
    seeds, tally, failures = range(first, min(first + BOXES_PER_TEST, FIRST_SEED + BOXES)), Counter(), []
    for seed in seeds:
        (home / str(seed)).mkdir()
        box = Box(home / str(seed), random.Random(seed), has_reftable=find_git(GIT)[1] >= (2, 51))
        try:
            live(box, Admin(box, GIT))
        except Exception as error:
            error.add_note("\n".join([f"The story of seed {seed}:", *box.story]))
            failures.append(error)
        finally:
            box.close()
        tally += box.tally
    if failures:
        raise ExceptionGroup("Some verdicts were false.", failures)
    print(f"\nseeds {seeds[0]} to {seeds[-1]}: {dict(sorted(tally.items()))}")
    if len(seeds) == BOXES_PER_TEST:
        assert {"gclane killed", "Git killed", "full disk", "damage"} <= tally.keys()
