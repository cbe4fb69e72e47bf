"""From what somebody asks to restore, to the refs that are to be made."""

import re
from typing import NamedTuple

from gclane.git import queries
from gclane.git.formats.refs import Refs
from gclane.repo.objects.limbo import readable
from gclane.repo.objects.sets import ObjectSet
from gclane.repo.refs.listing import list_refs
from gclane.repo.repository import Repository
from gclane.repo.root.names import name_of, path_of
from gclane.tasks.restore.lost import LostWork, list_lost
from gclane.util.errors import Conflict, NotFound, Refused
from gclane.util.text import some_of

# As Git abbreviates at the shortest.
SHORTEST_ID = 4
_SHORT_ID = re.compile(rf"[0-9a-fA-F]{{{SHORTEST_ID},64}}")


class Wanted(NamedTuple):
    """A piece of lost work, and the ref that is to bring it back."""

    lost: LostWork
    ref: str  # to be made
    in_the_way: str | None  # an existing ref


def one_ref(
    repo: Repository, typed: str, commit: str | None, new_name: str | None, *, for_admin: bool
) -> Wanted:
    """The newest loss of that name or id, or its loss of `commit`. Raises `Refused`."""
    if not (lost := _match(list_lost(repo, recorded_only=True), typed, commit)):
        ids = (f"{text}^{{commit}}" for text in (typed, commit or "") if _SHORT_ID.fullmatch(text))
        with readable(repo) as git:
            resolved = list(queries.resolve_names(git.urgent(), ids))
        found = ObjectSet.own(repo).among(resolved) if resolved else set()
        lost = _match(list_lost(repo, for_admin=for_admin, found=found), typed, commit)
    if not lost:
        raise NotFound(
            f"{repo.name} has lost nothing named {typed[:200]!r} that can be restored. See gclane lost.",
            code="not-lost",
        )
    return named(repo, lost, new_name)


def named(repo: Repository, lost: LostWork, new_name: str | None) -> Wanted:
    """The work, under its old name or a new one. Raises `Refused` if that name will not do."""
    if new_name:
        ref = _renamed(lost, new_name)
    else:
        ref = path_of(lost.ref or f"refs/heads/restored-{lost.commit[:8]}")
    _check_name(repo, ref)
    if taken := _in_the_way(list_refs(repo), ref):
        suggestion = _short(lost.ref or "restored").replace("/", "-") + f"-{lost.commit[:8]}"
        raise Conflict(
            f"{name_of(taken)} exists, and a restore never moves a ref. Give another name: --as {suggestion}",
            code="ref-exists",
        )
    return Wanted(lost, ref, None)


def whole_event(repo: Repository, number: int, prefix: str | None) -> list[Wanted]:
    """The refs that one event took. With a `prefix`, each is named PREFIX/NAME."""
    if not (losses := [each for each in list_lost(repo, recorded_only=True) if each.event == number]):
        raise NotFound(
            f"{repo.name} has no event {number} left to restore. gclane lost lists them.", code="not-lost"
        )
    refs = list_refs(repo)
    wanted: dict[str, Wanted] = {}
    folders = {name[:at]: name for name in refs for at, char in enumerate(name) if char == "/"}
    for lost in losses:
        ref = _renamed(lost, f"{prefix}/{_short(lost.ref or '')}") if prefix else path_of(lost.ref or "")
        wanted[ref] = Wanted(lost, ref, folders.get(ref) or _at_or_above(refs, ref))
    _check_name(repo, next(iter(wanted)))
    if all(each.in_the_way for each in wanted.values()):
        taken = some_of(sorted({name_of(each.in_the_way or "") for each in wanted.values()}))
        raise Conflict(
            f"A ref that exists is in the way of each of them ({taken}), and a restore never moves a ref.",
            "Give another prefix with --as." if prefix else "Give a prefix for them: --as restored",
            code="ref-exists",
        )
    return list(wanted.values())


def _match(rows: list[LostWork], typed: str, commit: str | None) -> LostWork | None:
    """The first row with the `typed` ref name, or else with an id that begins so."""
    rows = [row for row in rows if row.commit.startswith(commit or "")]
    for name in (typed, f"refs/heads/{typed}", f"refs/tags/{typed}", f"refs/{typed}"):
        if row := next((row for row in rows if row.ref == name), None):
            return row
    rows = [row for row in rows if len(typed) >= SHORTEST_ID and row.commit.startswith(typed.lower())]
    if len({row.commit for row in rows}) > 1:
        raise Refused(f"Several lost commits begin with {typed}. Give more of the id.")
    return next(iter(rows), None)


def _renamed(lost: LostWork, new_name: str) -> str:
    """The whole ref for a new name.

    It is always a branch or a tag, since other refs mean something to Git or to the host.
    """
    if new_name.startswith(("refs/heads/", "refs/tags/")):
        return path_of(new_name)
    return ("refs/tags/" if (lost.ref or "").startswith("refs/tags/") else "refs/heads/") + path_of(new_name)


def _short(ref: str) -> str:
    return ref.removeprefix("refs/heads/").removeprefix("refs/tags/").removeprefix("refs/")


def _check_name(repo: Repository, ref: str) -> None:
    if (
        "\0" in ref
        or repo.git.attempt("check-ref-format", ref, idle=False).status
        or _short(ref).startswith("-")
        or ref == "refs/heads/HEAD"
    ):
        raise Refused(
            f"Git allows no ref named {name_of(ref)[:200]!r}.",
            "Leave out spaces, ~^:?*[\\ and a dash at the start, and do not call a branch HEAD.",
            code="bad-name",
        )


def _in_the_way(refs: Refs, ref: str) -> str | None:
    """An existing ref that keeps `ref` from being made. Git has no ref a/b beside a ref a."""
    return _at_or_above(refs, ref) or next((name for name in refs if name.startswith(ref + "/")), None)


def _at_or_above(refs: Refs, ref: str) -> str | None:
    """The existing ref that has this name, or the name of one of its folders."""
    return next((ref[:at] for at, char in enumerate(ref + "/") if char == "/" and ref[:at] in refs), None)
