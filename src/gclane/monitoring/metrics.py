"""A server's figures for Prometheus. Labels are kinds and outcomes, never repositories or accounts."""

import math
import shutil
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from prometheus_client import CollectorRegistry, Counter, Histogram, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from gclane.monitoring.monitor import Monitor
from gclane.queue.job import Job, JobState, QueueStatus
from gclane.scheduling.alerts import has_lost_refs
from gclane.scheduling.catalogue import Catalogue, Entry
from gclane.scheduling.sizes import Sizes
from gclane.tasks.history import CLOCK_SLACK
from gclane.tasks.task import TaskEnv
from gclane.util.errors import Note

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"
# From a repository that needs nothing to the default timeout.
BUCKETS = (0.1, 0.5, 2, 10, 30, 120, 600, 3600, 12 * 3600)
_OUTCOMES = (JobState.DONE, JobState.FAILED, JobState.CANCELLED)


class Metrics(Collector):
    """The server's metrics. Counters follow the jobs that this process ends; gauges are read when scraped."""

    def __init__(
        self,
        env: TaskEnv,
        catalogue: Catalogue,
        sizes: Sizes,
        monitor: Monitor,
        alerts: Callable[[], list[Note]],
    ) -> None:
        self._sizes, self._alerts = sizes, alerts
        self._env, self._catalogue, self._monitor = env, catalogue, monitor
        self._registry = CollectorRegistry()
        self._succeeded: dict[str, float] = {}
        self._has_read_history = False
        self._succeeded_lock = threading.Lock()
        by_kind: dict[str, Any] = {"labelnames": ["kind"], "registry": self._registry}
        self._runs = Counter("gclane_runs", "Jobs that ended.", ["kind", "outcome"], registry=self._registry)
        self._durations = Histogram("gclane_run_seconds", "How long jobs ran.", buckets=BUCKETS, **by_kind)
        # A report's bytes are signed, and a counter only goes up.
        self._reclaimed = Counter("gclane_reclaimed_bytes", "Bytes that jobs freed.", **by_kind)
        self._grown = Counter("gclane_grown_bytes", "Bytes that jobs added.", **by_kind)
        for kind, queue in env.queues.items():
            # A series that first appears at 1 shows no increase, so each starts at 0.
            for outcome in _OUTCOMES:
                self._runs.labels(kind, outcome)
            for metric in (self._durations, self._reclaimed, self._grown):
                metric.labels(kind)
            queue.observe(self._count)
        self._registry.register(self)

    def render(self) -> bytes:
        return generate_latest(self._registry)

    def collect(self) -> Iterator[Metric]:
        yield from self._queue_gauges()
        entries = self._catalogue.entries
        yield from self._repository_gauges(entries)
        yield from self._space_gauges(entries)
        yield from self._attention_gauges()
        monitor = self._monitor
        yield GaugeMetricFamily("gclane_auto_gc_on", "1 while Git's own gc is on.", monitor.auto_gc_on)
        yield CounterMetricFamily("gclane_foreign_gcs", "Gcs that gclane did not start.", monitor.foreign_gcs)
        yield CounterMetricFamily("gclane_overlaps", "Jobs that ran beside another gc.", monitor.overlaps)

    def _queue_gauges(self) -> Iterator[Metric]:
        env = self._env
        statuses = [queue.summary() for queue in env.queues.values()]
        if not self._has_read_history:  # once, because it may read the whole history
            for kind in env.queues:
                for job in env.history.page(1, kinds=[kind], state=JobState.DONE.value):
                    self._note_success(job)
            self._has_read_history = True
        for name, meaning, values in (
            ("queue_length", "Jobs that wait.", [status.queued for status in statuses]),
            ("oldest_queued_seconds", "How long the first of them has waited.", map(_longest_wait, statuses)),
            ("in_flight", "Jobs that run now.", [status.running for status in statuses]),
            (
                "peak_in_flight",
                "Most jobs ever run together.",
                [status.peak_in_flight for status in statuses],
            ),
            ("paused", "1 while the queue is paused.", [status.paused for status in statuses]),
            (
                "last_success_timestamp_seconds",
                "When a job last ended done; 0 if history has none.",
                [self._succeeded.get(status.kind, 0) for status in statuses],
            ),
        ):
            family = GaugeMetricFamily(f"gclane_{name}", meaning, labels=["kind"])
            for status, value in zip(statuses, values, strict=True):
                family.add_metric([status.kind], value)
            yield family

    def _repository_gauges(self, entries: Mapping[str, Entry]) -> Iterator[Metric]:
        env = self._env
        records = env.history.gc_outcomes()
        needy = sum(bool(entry.need.reasons) and not entry.excluded for entry in entries.values())
        failing = sum(
            bool(entry.error or (name in records and records[name].beside(entry.health).failures))
            and not entry.excluded
            for name, entry in entries.items()
        )
        yield GaugeMetricFamily("gclane_repositories", "Repositories in the root.", len(entries))
        yield GaugeMetricFamily("gclane_repositories_needing_work", "Those that need a gc.", needy)
        yield GaugeMetricFamily("gclane_repositories_failing", "Those whose last gc failed.", failing)
        every = env.settings.check_every or math.inf
        damaged = sum(bool(entry.health.damage) for entry in entries.values())
        unchecked = sum(
            not entry.excluded and (entry.health.checked_at or 0) < time.time() - every
            for entry in entries.values()
        )
        yield GaugeMetricFamily("gclane_repositories_damaged", "Those that are marked as damaged.", damaged)
        yield GaugeMetricFamily(
            "gclane_repositories_unchecked", "Those not checked within check_every.", unchecked
        )
        yield GaugeMetricFamily(
            "gclane_repositories_refs_lost",
            "Those that lost most of their refs, or their main history.",
            sum(has_lost_refs(entry, env.settings) for entry in entries.values()),
        )
        yield GaugeMetricFamily(
            "gclane_repositories_unrecorded",
            "Those whose refs cannot be recorded.",
            sum(bool(entry.why_unrecorded) for entry in entries.values()),
        )

    def _space_gauges(self, entries: Mapping[str, Entry]) -> Iterator[Metric]:
        free = shutil.disk_usage(self._env.settings.root or "/").free
        yield GaugeMetricFamily("gclane_free_bytes", "On the root's file system.", free)
        if not self._sizes.are_known(entries):  # just after a start; a part would look like a drop
            return
        space = self._sizes.total(entries, is_whole_box=True)
        for name, meaning, size in (
            ("size", "All repositories, with a hard-linked file counted once.", space.size),
            ("reclaimable", "An estimate of what a sweep would free now.", space.reclaimable),
            ("freed_later", "Objects that have a date.", space.in_grace + space.in_limbo + space.in_reflogs),
            ("lfs", "LFS files, each counted once.", space.lfs),
            ("not_git", "Large folders of the root that are no repositories.", sum(space.not_git.values())),
        ):
            yield GaugeMetricFamily(f"gclane_{name}_bytes", meaning, size)

    def _attention_gauges(self) -> Iterator[Metric]:
        alerts = self._alerts()
        yield GaugeMetricFamily(
            "gclane_attention", "Things that need attention; see gclane report.", len(alerts)
        )
        codes = {alert.code for alert in alerts}
        meaning = "1 while the backup is overdue, failed or on the root's own disk."
        yield GaugeMetricFamily(
            "gclane_backup_needs_attention", meaning, any(code.startswith("backup-") for code in codes)
        )
        meaning = "1 for a week after a repository that the backup has was deleted."
        yield GaugeMetricFamily("gclane_repository_deleted", meaning, "repo-deleted" in codes)

    def _count(self, job: Job[Any, Any]) -> None:
        """Add a job that has ended to the counters."""
        if job.seconds is not None:
            self._durations.labels(job.kind).observe(job.seconds)
        freed = getattr(job.report, "bytes_reclaimed", 0)
        if freed >= 0:
            self._reclaimed.labels(job.kind).inc(freed)
        else:
            self._grown.labels(job.kind).inc(-freed)
        self._note_success(job)
        self._runs.labels(job.kind, job.state).inc()

    def _note_success(self, job: Job[Any, Any]) -> None:
        """Keep the latest time at which a job of this kind ended done. A time in the future is dropped."""
        if job.state is JobState.DONE and job.finished_at:
            with self._succeeded_lock:
                moments = (self._succeeded.get(job.kind, 0), job.finished_at.timestamp())
                self._succeeded[job.kind] = max(
                    (at for at in moments if at < time.time() + CLOCK_SLACK), default=0
                )


def _longest_wait(status: QueueStatus) -> float:
    return max(0, time.time() - status.oldest_queued_at.timestamp()) if status.oldest_queued_at else 0
