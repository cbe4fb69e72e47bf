"""The one answer to "may this repository lose objects?"."""

import os
from collections.abc import Iterator

from gclane.git.borrowers import Loans, find_loans
from gclane.git.owner import acting_as
from gclane.maintenance.order import Note
from gclane.maintenance.plan import protection
from gclane.maintenance.work import Work

_KEPT = "so no unreachable object is deleted"


def reason_to_keep(work: Work) -> Note | None:
    """Why no object may be deleted. The root is searched afresh each time."""
    if note := protection(work.look()):
        return note
    if os.path.islink(work.objects) or os.path.islink(work.objects + "/pack"):
        return Note("lends", f"its object folder is a link that others may share, {_KEPT}")
    return next(_claims(search(work), work), None)


def search(work: Work) -> Loans:
    if work.policy.root is None:
        return Loans()
    with acting_as(None):
        return find_loans(work.policy.root, work.policy.lenders, work.check)


def _claims(loans: Loans, work: Work) -> Iterator[Note]:
    """They name no other repository, because the owner reads them."""
    if work.git_dir in loans.listed:
        yield Note("lends", f"the lenders setting lists it, {_KEPT}")
    if set(map(os.path.realpath, loans.borrowers_of(work.objects))) - {work.git_dir}:
        yield Note("lends", f"another repository borrows its objects, {_KEPT}")
    if loans.error:
        yield Note("search-failed", f"the search for borrowers stopped ({loans.error.strerror}), {_KEPT}")
    if loans.dangling:
        why = "a repository's alternates lead nowhere, and may mean this one"
        yield Note("lender-unknown", f"{why}, {_KEPT}; see gclane doctor")
    if loans.unmatched:
        why = "an entry of the lenders setting matches nothing, and may mean this one"
        yield Note("lender-unknown", f"{why}, {_KEPT}; see gclane doctor")
