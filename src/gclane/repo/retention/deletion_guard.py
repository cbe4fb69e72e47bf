"""Whether a repository may lose objects. Only this module decides that."""

import os
import shlex
from collections.abc import Callable, Iterator
from contextlib import suppress

from gclane.git.owner import Owner, acting_as, as_root
from gclane.git.running import pushes_are_hidden
from gclane.repo.config import RepoConfig
from gclane.repo.objects.limbo import readable
from gclane.repo.policy import GcPolicy
from gclane.repo.record import files as record
from gclane.repo.record.lenders import former_lenders, note_whole_with
from gclane.repo.record.losses import Guard
from gclane.repo.refs.cited import CITED, cited_tips
from gclane.repo.refs.roots import walk_history
from gclane.repo.repository import Repository
from gclane.repo.retention.tracking import Look, compare_refs, note_refs, try_noting_refs
from gclane.repo.root.borrower_cache import BORROWERS
from gclane.repo.root.borrowers import BorrowerSearch, lenders_of
from gclane.repo.root.names import matches, name_of
from gclane.repo.survey import Survey
from gclane.util.errors import JobFailure, Note
from gclane.util.fs import listing, read_start, remove

_LINKED = b"gclane: another repository has a symlink to this pack\n"
_KEPT = "so no unreachable object is deleted"


def reason_to_keep(repo: Repository) -> Note | None:
    """Why no object may be deleted. The refs are compared and the root is searched afresh each time."""
    reason = next(_fresh_protections(repo, note_refs), None)
    return (
        reason
        or why_others_may_borrow(repo, record_findings=True)
        or repo.why_cited_unknown
        or _cited_in_limbo(repo)
    )


def _fresh_protections(repo: Repository, take_look: Callable[..., Look]) -> Iterator[Note]:
    """The `protections` that hold after a new survey and a thorough look at the refs."""
    yield from filter(None, [why_pushes_are_unknown(repo)])
    survey = repo.survey()
    try:
        look = take_look(repo, thorough=True)
    except OSError as error:
        yield Note("unrecorded", f"its record cannot be read ({error.strerror}), {_KEPT}")
        return
    # From the look itself, which a full disk may have kept from being recorded.
    survey.guard = look.guard
    survey.health = survey.health._replace(damage=(*survey.health.damage, *look.damage))
    yield from protections(repo.name, survey, repo.config, repo.policy, loss_accepted=repo.accepts_loss)


def why_pushes_are_unknown(repo: Repository) -> Note | None:
    """A reason to keep all objects if a push that relies on them could not be waited for."""
    if pushes_are_hidden(repo.git_dir):
        return Note(
            "pushes-hidden", f"its pushes cannot be seen from this container, {_KEPT}; see gclane doctor"
        )
    return None


def why_others_may_borrow(repo: Repository, *, record_findings: bool = False) -> Note | None:
    """Why others may depend on its objects. It writes only with `record_findings`, in a former borrower."""
    if os.path.islink(repo.objects) or os.path.islink(repo.objects + "/pack"):
        return Note("lends", f"its object folder is a link that others may share, {_KEPT}")
    found = search(repo)
    for git_dir in found.former_borrowers_of(repo.objects):
        if _is_whole(repo, git_dir):
            found = found.without_former_lenders_of(git_dir)
            if record_findings:
                # If this fails, it is walked again next time.
                with suppress(OSError), as_root(), acting_as(Owner.of(git_dir)):
                    note_whole_with(git_dir, lenders_of(git_dir + "/objects"))
    return next(_borrower_protections(found, repo), None)


def forget_needless_lenders(repo: Repository) -> None:
    """Forget its former lenders, if it is whole without them."""
    lenders = lenders_of(repo.objects)
    if former_lenders(repo.git_dir, lenders) and walk_history(repo).is_complete:
        note_whole_with(repo.git_dir, lenders)


def reason_not_to_erase(repo: Repository) -> Note | None:
    """Why no object may be erased, or None.

    An erase overrides what only keeps objects for longer, and not what says that packs must stay.
    """
    if read_start(repo.git_dir + "/info/grafts", 1):
        return Note("grafts", "a graft hides a part of its history; run git replace --convert-graft-file")
    # Where refs are missing, the commits that would go with the object may be a live branch's.
    stops = ("damaged", "refs-missing", "unrecorded", "precious", "partial", "pushes-hidden")
    stop = next((note for note in _fresh_protections(repo, compare_refs) if note.code in stops), None)
    return stop or _cut_off_borrower(repo)


def _cut_off_borrower(repo: Repository) -> Note | None:
    """A note if a borrower that has lost its lender may need this one. An erase sees none of its branches."""
    found = search(repo)
    for git_dir in sorted(found.former_borrowers_of(repo.objects) | {loan.path for loan in found.dangling}):
        if not _is_whole(repo, git_dir):
            name = name_of(os.path.relpath(git_dir, repo.policy.root))
            return Note(
                "lender-unknown", f"{name} has lost its lender, which may be this one; repair it first"
            )
    return None


def _is_whole(repo: Repository, git_dir: str) -> bool:
    """Whether that other repository is known to have all its history."""
    with suppress(JobFailure), as_root(), repo.open_other(git_dir) as other:
        return walk_history(other).is_complete
    return False


def is_partial(survey: Survey, config: RepoConfig) -> bool:
    """Whether it is a partial clone, by its config or by its packs."""
    return config.partial or any(pack.promisor for pack in survey.packs)


def protections(
    name: str, survey: Survey, config: RepoConfig, policy: GcPolicy, *, loss_accepted: bool = False
) -> Iterator[Note]:
    """The part of `reason_to_keep` that needs no search for borrowers. It is for plans and notes."""
    if survey.health.damage:
        check = f"if that was done by hand, run gclane check {shlex.quote(name)}"
        yield Note("damaged", f"it is damaged, {_KEPT} until it is repaired; {check}")
    if survey.guard.since and not loss_accepted:
        yield _refs_missing(name, survey.guard)
    if policy.root is None:
        yield Note("no-root", "with no root, borrowers cannot be found, so no unreachable object is deleted")
    if config.precious:
        yield Note("precious", "extensions.preciousObjects is set, so no pack is merged or deleted")
    if is_partial(survey, config):
        yield Note("partial", "it is a partial clone, so it is not fully repacked and no object is deleted")
    if setting := config.keeps_everything:
        yield Note("never-pruned", f"no unreachable object is deleted, because {setting}")
    if survey.refs_outside:
        yield Note(
            "never-pruned", "no unreachable object is deleted, because refs lie outside the Git folder"
        )
    if matches(name, policy.lenders):
        yield Note("lends", "the lenders setting lists it, so no unreachable object is deleted")


def note_missing_refs(repo: Repository, look: Look | None = None) -> None:
    """Say so if missing refs keep all objects. It takes a thorough look, unless it is given one."""
    look = look or try_noting_refs(repo, thorough=True)
    if look and look.guard.since:
        repo.notes.append(_refs_missing(repo.name, look.guard))


def _refs_missing(name: str, guard: Guard) -> Note:
    """The note that missing refs keep all objects, with the way to end that."""
    until = f"until they are restored or an admin runs gclane lost {shlex.quote(name)} --accept"
    return Note("refs-missing", f"it {guard.cause}, {_KEPT} {until}")


def keep_linked_packs(repo: Repository) -> None:
    """Give a .keep to each pack that another repository has a symlink to, for as long as it has."""
    files = listing(repo.objects + "/pack")
    if not (stems := [files[name].path[:-5] for name in files if name.endswith(".pack")]):
        return
    found = search(repo)
    linked = {lender for borrower, lender in found.objects if borrower != repo.git_dir}
    for stem in stems:
        if stem + ".pack" in linked and not os.path.lexists(stem + ".keep"):
            with open(stem + ".keep", "xb") as keep:
                keep.write(_LINKED)
        elif (
            stem + ".pack" not in linked
            and repo.policy.root
            and not found.error
            and read_start(stem + ".keep", 100) == _LINKED
        ):
            remove(stem + ".keep")


def search(repo: Repository) -> BorrowerSearch:
    """Search the root for borrowers, as the user that gclane was started as. With no root, it finds none."""
    if repo.policy.root is None:
        return BorrowerSearch()
    with as_root():
        return BORROWERS.find(repo.policy.root, repo.policy.lenders, repo.check)


def _cited_in_limbo(repo: Repository) -> Note | None:
    """A reason to keep all objects if a commit that the host cites needs something in limbo."""
    if not (repo.unrecorded_cited or record.read(repo.git_dir, CITED)):
        return None
    with readable(repo) as with_limbo:
        needed = os.path.isdir(repo.limbo) and cited_tips(repo, with_limbo) != cited_tips(repo)
    if needed:
        return Note("put-back", "the host cites commits that are in limbo, so that is put back")
    return None


def _borrower_protections(found: BorrowerSearch, repo: Repository) -> Iterator[Note]:
    """The reasons to keep all objects that a search for borrowers gives.

    They name no other repository, because the owner reads them.
    """
    if repo.git_dir in found.listed:
        yield Note("lends", f"the lenders setting lists it, {_KEPT}")
    if set(map(os.path.realpath, found.borrowers_of(repo.objects))) - {repo.git_dir}:
        yield Note("lends", f"another repository borrows its objects, {_KEPT}")
    if found.error:
        yield Note("search-failed", f"the search for borrowers stopped ({found.error.strerror}), {_KEPT}")
    if found.dangling:
        why = "a repository's alternates lead nowhere, and may mean this one"
        yield Note("lender-unknown", f"{why}, {_KEPT}; see gclane doctor")
    if found.moved:
        why = "a repository lacks objects since its lender was moved, and that may be this one"
        yield Note("lender-unknown", f"{why}, {_KEPT}; see gclane doctor")
    if found.unmatched:
        why = "an entry of the lenders setting matches nothing, and may mean this one"
        yield Note("lender-unknown", f"{why}, {_KEPT}; see gclane doctor")
