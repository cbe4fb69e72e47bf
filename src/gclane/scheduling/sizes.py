"""The sizes of a root's repositories, of Gitea's LFS store, and of what lies beside them."""

import time
from collections.abc import Mapping
from dataclasses import replace
from functools import partial

from gclane.hosts.gitea.lfs_usage import GiteaUsage, measure_gitea
from gclane.scheduling.catalogue import Catalogue, Entry
from gclane.scheduling.measured import Measured, Measurements
from gclane.scheduling.space import Others, Size, Space, measure_others, total_space
from gclane.settings import Settings
from gclane.util.time import moment

# No repository's name begins with a slash.
_OTHERS, _GITEA = "/others", "/gitea"


class Sizes:
    def __init__(self, settings: Settings, catalogue: Catalogue, *, in_background: bool) -> None:
        self._settings, self._catalogue = settings, catalogue
        self._measurements = Measurements(in_background=in_background)
        self.loop = self._measurements.loop
        catalogue.on_refresh = self._measurements.outdate
        catalogue.size_of = lambda entry: self.of({entry.repo.name: entry})[entry.repo.name].value

    def of(self, entries: Mapping[str, Entry]) -> dict[str, Measured[Size]]:
        deadline = self._measurements.deadline()
        return {
            name: self._measurements.get(
                name, entry.contents, partial(self._catalogue.measure, entry), deadline
            )
            for name, entry in entries.items()
        }

    def in_gitea(self) -> GiteaUsage:
        return self._in_gitea().value

    def _in_gitea(self) -> Measured[GiteaUsage]:
        measure = partial(measure_gitea, self._settings)
        return self._measurements.get(_GITEA, None, measure, self._measurements.deadline())

    def total(self, entries: Mapping[str, Entry], *, is_whole_box: bool) -> Space:
        sizes, others, in_gitea = self.of(entries), Others(), self._in_gitea()
        times = [
            in_gitea.at,
            *(size.at for name, size in sizes.items() if size.version != entries[name].contents),
        ]
        if is_whole_box:
            measure = partial(measure_others, self._settings, [entry.git_dir for entry in entries.values()])
            others, _, at, _ = self._measurements.get(_OTHERS, None, measure, self._measurements.deadline())
            times.append(at)
        names = None if is_whole_box else entries.keys()
        space = total_space(
            self._settings, [each.value for each in sizes.values()], others, in_gitea.value, names
        )
        return replace(space, measured_at=moment(min(times)))

    def are_known(self, entries: Mapping[str, Entry]) -> bool:
        """Whether each has been measured before, or can be in a moment. If not, that is set going."""
        deadline, is_known = self._measurements.deadline(), True
        for name, entry in entries.items():
            if not self._measurements.has(name):
                measure = partial(self._catalogue.measure, entry)
                if is_known := is_known and time.monotonic() < deadline:
                    self._measurements.get(name, entry.contents, measure)
                else:
                    self._measurements.want(name, entry.contents, measure)
        return is_known

    def after_job(self, name: str) -> None:
        """Whoever looks at the result of a job gets a current figure."""
        self._measurements.drop(name)

    def forget_outdated(self) -> None:
        """Have the next answer be current throughout, and forget the repositories that have gone."""
        entries = self._catalogue.entries
        self._measurements.forget(
            lambda key, known: key not in entries or known.version != entries[key].contents
        )
