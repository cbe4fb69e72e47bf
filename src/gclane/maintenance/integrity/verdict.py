"""From damage to the failure of a job."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

from gclane.git.process import Supervisor
from gclane.hosts.opening import open_repository
from gclane.maintenance.integrity.examine import examine, find_damage
from gclane.maintenance.integrity.sharers import mark_sharers
from gclane.repo.policy import GcPolicy
from gclane.repo.record.health import Damage, read_health, write_health
from gclane.repo.repository import Repository
from gclane.util.errors import ErrorCode, JobFailure
from gclane.util.text import plural


def damage_failure(damage: Sequence[Damage], forks: int = 0, remedy: str | None = None) -> JobFailure:
    """A job's failure that tells the first findings, and the remedy for each kind among them."""
    shown = damage[:3]
    words = [str(each) for each in shown]
    if len(damage) > 3:
        words.append(f"{len(damage) - 3} or more other files are damaged.")
    if forks:
        words.append(f"The same file is in {plural(forks, 'fork')}, now marked too.")
    remedies = [remedy] if remedy else dict.fromkeys(each.remedy for each in shown)
    return JobFailure(ErrorCode.DAMAGED, " ".join(["It is damaged.", *words, *remedies]))


@contextmanager
def diagnosing(name: str, policy: GcPolicy, context: Supervisor, *, mark: bool = True) -> Iterator[None]:
    """If the work fails in a way that may be damage, let a check decide, and say what it found."""
    try:
        yield
    except JobFailure as failure:
        if failure.may_be_damage:
            with suppress(JobFailure), open_repository(name, policy, context, maybe_damaged=True) as repo:
                damage = _mark_damage(repo, failure) if mark else find_damage(repo).damage
                if damage:
                    verdict, cause = str(damage_failure(damage)), failure.cause.rstrip(".")
                    failure = JobFailure(
                        ErrorCode.DAMAGED, verdict if cause in verdict else f"{verdict} ({cause}.)"
                    )
        raise failure


def _mark_damage(repo: Repository, failure: JobFailure) -> Sequence[Damage]:
    """The damage on record, or else what a check finds, which marks those that share it too."""
    health = read_health(repo.git_dir)
    if health.damage:
        return health.damage
    # Marked first, since the check may be cancelled or fail to finish.
    unchecked = Damage("unchecked", "", failure.cause, "gclane check says what it is.")
    write_health(repo.git_dir, health._replace(damage=(unchecked,)))
    found = examine(repo)
    mark_sharers(repo, found)
    return found.damage
