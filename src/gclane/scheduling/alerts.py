"""What an admin must be told of repositories: damage, lost refs, and a record that cannot be written."""

import shlex
import time
from collections import defaultdict
from collections.abc import Iterator, Mapping

from gclane.repo.policy import GcPolicy
from gclane.repo.record.health import MOST_LISTED
from gclane.repo.record.losses import Event
from gclane.scheduling.catalogue import Catalogue, Entry
from gclane.util.errors import Note
from gclane.util.text import plural
from gclane.util.time import show_day

CODES = ("unreadable", "damaged", "refs-lost", "unrecorded")


def catalogue_alerts(catalogue: Catalogue, policy: GcPolicy) -> list[Note]:
    """The alerts for a whole root: folders that cannot be read, then those about repositories."""
    about_repos = alerts_about(catalogue.entries, policy)  # first, since it may be what scans the root
    return [Note("unreadable", f"{why}.") for why in catalogue.unreadable[:MOST_LISTED]] + about_repos


def alerts_about(entries: Mapping[str, Entry], policy: GcPolicy) -> list[Note]:
    """The alerts about these repositories, the worst kind first, and MOST_LISTED of each kind at most."""
    messages = defaultdict[str, list[str]](list)
    for name, entry in entries.items():
        if entry.health.damage or entry.events or entry.guard.since or entry.why_unrecorded:
            for alert in _repo_alerts(name, entry, policy):
                messages[alert.code].append(alert.message)
    alerts: list[Note] = []
    for code in CODES:
        alerts += (Note(code, message) for message in messages[code][:MOST_LISTED])
        if more := messages[code][MOST_LISTED:]:
            alerts.append(Note(code, f"The same goes for {plural(len(more), 'other repository')}."))
    return alerts


def has_lost_refs(entry: Entry, policy: GcPolicy) -> bool:
    return bool(entry.guard.since or _mass_losses(entry, policy))


def _repo_alerts(name: str, entry: Entry, policy: GcPolicy) -> Iterator[Note]:
    quoted = shlex.quote(name)
    if entry.health.damage:
        damage = entry.health.damage[0]
        yield Note("damaged", f"{name} is damaged: {damage.message} Run gclane repair {quoted}.")
    sentences = []
    if losses := _mass_losses(entry, policy):
        event = losses[-1]
        sentences.append(
            f"{name} had {event.lost:,} of its {plural(event.refs_before, 'ref')} deleted or force-pushed "
            f"on {show_day(event.at)}. gclane restore {quoted} --event {event.number} brings back the "
            f"deleted ones, and gclane lost {quoted} lists all."
        )
    if entry.guard.since:
        if entry.guard.awaited or not sentences:
            sentences = [f"{name} {entry.guard.cause}. gclane lost {quoted} lists what is left of them."]
        sentences.append(
            f"It loses no object until they are back, unless you run gclane lost {quoted} --accept."
        )
    elif sentences:
        sentences.append(f"If that was meant, gclane lost {quoted} --accept ends this alert.")
    if sentences:
        yield Note("refs-lost", " ".join(sentences))
    if entry.why_unrecorded:
        yield Note("unrecorded", f"{name}: {entry.why_unrecorded}.")


def _mass_losses(entry: Entry, policy: GcPolicy) -> list[Event]:
    """The mass losses of refs that nobody has accepted, and that can still be restored for certain."""
    since = 0 if entry.guard.since else time.time() - policy.grace - policy.limbo
    return [
        event
        for event in entry.events
        if event.is_mass_loss and event.at > since and event.noted > entry.guard.accepted_at
    ]
