"""The refs of a clone or a bundle: whether they are this repository's, and making those that it has lost."""

from gclane.git import queries
from gclane.git.formats.refs import Refs
from gclane.repo.locks import Locking
from gclane.repo.objects.sources import Bundle, Clone
from gclane.repo.record.seen import read_seen
from gclane.repo.refs.changing import RefChange, change_refs
from gclane.repo.refs.history import whole_tips
from gclane.repo.refs.listing import list_refs
from gclane.repo.repository import Repository
from gclane.repo.retention.missing_refs import all_commits
from gclane.repo.retention.tracking import Look, keep_nameless
from gclane.repo.root.names import name_of
from gclane.tasks.repair.ref_files import without_clashes
from gclane.util.text import some_of


def refs_if_related(repo: Repository, source: Clone | Bundle) -> Refs:
    """The source's refs, or none if it has no commit in common with the repository.

    Those of another project, given by mistake, would publish its history here.
    """
    refs, recorded = source.refs(repo), read_seen(repo.git_dir).refs or {}

    def is_any_known(ids: set[str]) -> bool:
        return not ids.isdisjoint(recorded.values()) or ids != queries.absent(repo.git, ids)

    if not refs or is_any_known(set(refs.values())) or is_any_known(source.commits(repo)):
        return refs
    if not (recorded or all_commits(repo)):  # there is nothing to compare with
        return refs
    repo.note("unrelated", f"{source.label} has no commit in common with it, so its refs were not used")
    return {}


def make_lost_refs(repo: Repository, look: Look, offered: Refs, label: str) -> bool:
    """Where refs are missing and nothing knows their names, name what is here as a source does.

    Returns whether any ref was made.
    """
    present, deleted = set(list_refs(repo)), {loss.ref for loss in look.losses}
    names = sorted(without_clashes(offered.keys() - present - deleted, present))
    if not names:
        return False
    with repo.locked() as held:
        whole = set(whole_tips(repo, (offered[name] for name in names)))
        if not (names := [name for name in names if offered[name] in whole]):
            return False
        shown = some_of([name_of(name) for name in names])
        if not look.guard.since or look.guard.events:  # they may have been deleted on purpose
            repo.note("more-refs", f"{label} also has {shown}; push those that are wanted from there")
            return False
        keep_nameless(repo)  # or the first source would end the keeping of what only a later one names
        held.begin(Locking.REFS)
        change_refs(repo, (RefChange(name, None, offered[name]) for name in names), "gclane repair")
    repo.note("refs", f"check that these refs, made as {label} has them, are wanted: {shown}")
    return True
