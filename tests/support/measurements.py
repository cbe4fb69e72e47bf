"""A past for the report."""

import os
import shutil
import time
from contextlib import closing

from gclane.app import open_database
from gclane.scheduling.growth import Growth, Reading
from gclane.settings import Settings
from gclane.util.units import DAY


def state_of(site):
    return closing(open_database(Settings(root=str(site.root), state=site.env["GCLANE_STATE"])))


def measure_in_the_past(site, sizes, *, days=5, filling_a_day=0):
    """Record, for each of the last days, these sizes of repositories and a disk that fills steadily."""
    used = shutil.disk_usage(site.root).used
    readings = {name: Reading(str(os.stat(site.root / name).st_ino), size) for name, size in sizes.items()}
    with state_of(site) as database:
        for ago in range(days, 0, -1):
            Growth(database).record(time.time() - ago * DAY, used - ago * filling_a_day, readings)
