"""The box in one look."""

import os
import shutil
import time
from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC, datetime

from gclane.repo.root.names import account_of
from gclane.scheduling.catalogue import Entry
from gclane.scheduling.growth import Point, Reading, full_at
from gclane.scheduling.space import size_together
from gclane.schemas import BoxReport, DiskUse, Named
from gclane.service.jobs import JobService
from gclane.util.errors import Refused
from gclane.util.time import moment, parse_since

# The fastest of ten thousand are enough to act on.
MOST_GROWN = 100
# gclane's own record and Git's logs grow by less.
LEAST_GROWTH = 100_000


class ReportService(JobService):
    def report(self, since: str = "7d") -> BoxReport:
        self.caller.require_admin("see the report")
        app, now = self.app, time.time()
        start, entries = parse_since(since, now), app.catalogue.entries
        readings, earlier = self._readings(entries), [each for each in app.growth.disk() if each.at <= now]
        self.record_sizes(readings)
        disk = shutil.disk_usage(app.settings.root or "/")
        points = [*earlier, Point(int(now), disk.used)]
        # After a gap, the last measurement before that time is better than none.
        baseline = next(
            (each.at for each in earlier if each.at >= start), earlier[-1].at if earlier else None
        )
        size, accounts = self._accounts(entries)
        return BoxReport(
            since=datetime.fromtimestamp(start, UTC),
            attention=tuple(app.alerts()),
            free=disk.free,
            used=disk.used,
            full_on=moment(full_at(points, disk.free)),
            disk=tuple(DiskUse(datetime.fromtimestamp(at, UTC), used) for at, used in points),
            last_backup_at=moment(self._last_backup_at()),
            has_backup=bool(app.settings.backup_dir),
            repositories=len(entries),
            size=size,
            accounts=_largest_first(accounts),
            growth=_largest_first(self._grown(readings, baseline))[:MOST_GROWN] if baseline else (),
            growth_since=moment(baseline),
            work=tuple(app.history.work_since(start)),
        )

    def record_sizes(self, readings: Mapping[str, Reading] | None = None) -> None:
        """Take today's measurement if there is none yet."""
        app, now = self.app, time.time()
        if not app.growth.is_due(now):
            return
        if readings is None:
            app.sizes.forget_outdated()
            readings = self._readings(app.catalogue.entries)
        # A root whose disk is away would have every repository's past forgotten.
        if readings and not app.catalogue.unreadable:
            with suppress(Refused):  # on a full disk, the report matters more than its past
                app.growth.record(now, shutil.disk_usage(app.settings.root or "/").used, readings)

    def _readings(self, entries: Mapping[str, Entry]) -> dict[str, Reading]:
        in_gitea, readings = self.app.sizes.in_gitea().by_repo, {}
        for name, size in self.app.sizes.of(entries).items():
            with suppress(OSError):  # it has just gone
                inode = str(os.stat(entries[name].git_dir).st_ino)
                readings[name] = Reading(inode, size.value.total + in_gitea.get(name, 0))
        return readings

    def _grown(self, readings: Mapping[str, Reading], baseline: int) -> dict[str, int]:
        before = self.app.growth.sizes_at(baseline)
        renamed = {reading.inode: reading for name, reading in before.items() if name not in readings}
        grown = {}
        for name, reading in readings.items():
            then = before.get(name) or renamed.get(reading.inode)
            if (growth := reading.size - (then.size if then else 0)) >= LEAST_GROWTH:
                grown[name] = growth
        return grown

    def _accounts(self, entries: Mapping[str, Entry]) -> tuple[int, dict[str, int]]:
        """The size of all repositories, and each account's with its files in Gitea's LFS store."""
        sizes, gitea = self.app.sizes.of(entries), self.app.sizes.in_gitea()
        names = defaultdict[str, set[str]](set)
        for name in entries:
            names[account_of(name) or "/"].add(name)

        def size_of(some: set[str]) -> int:
            return size_together([sizes[name].value for name in some])

        return size_of(set(entries)), {
            account: size_of(some) + gitea.of(some) for account, some in names.items()
        }

    def _last_backup_at(self) -> float | None:
        from gclane.maintenance.backup.attention import newest

        with suppress(Refused, OSError):  # an alert says so
            if found := newest(self.app.settings):
                return found[0].taken_at
        return None


def _largest_first(sizes: Mapping[str, int]) -> tuple[Named, ...]:
    return tuple(Named(name, sizes[name]) for name in sorted(sizes, key=lambda name: (-sizes[name], name)))
