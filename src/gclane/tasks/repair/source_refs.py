"""The refs of a clone or a bundle: whether they are this repository's, and making those that it has lost."""

import os

from gclane.hosts.forge import some_of
from gclane.repo.history import whole_tips
from gclane.repo.locks import WRITE_REFS
from gclane.repo.missing_refs import all_commits
from gclane.repo.names import name_of
from gclane.repo.ref_list import list_refs
from gclane.repo.refs import absent
from gclane.repo.repository import Repository
from gclane.repo.seen import read_seen
from gclane.repo.sources import Bundle, Clone
from gclane.repo.tracking import keep_nameless, try_noting_refs
from gclane.tasks.repair.known_refs import Refs
from gclane.tasks.repair.ref_files import without_clashes


def refs_if_related(repo: Repository, source: Clone | Bundle) -> Refs:
    """Those of another project, given by mistake, would publish its history here."""
    refs, recorded = source.refs(repo), read_seen(repo.git_dir).refs or {}

    def is_any_known(ids: set[bytes]) -> bool:
        is_recorded = any(f"{id}\n".encode() in ids for id in recorded.values())
        return is_recorded or ids != absent(repo.git, ids)

    if not refs or is_any_known({id + b"\n" for id in refs.values()}) or is_any_known(source.commits(repo)):
        return refs
    if not (recorded or all_commits(repo)):  # there is nothing to compare with
        return refs
    repo.note("unrelated", f"{source.label} has no commit in common with it, so its refs were not used")
    return {}


def make_lost_refs(repo: Repository, source: Clone | Bundle) -> bool:
    """Where refs are missing and nothing knows their names, name what is here as the source does."""
    if not (look := try_noting_refs(repo, thorough=True)):
        return False
    present, offered = set(map(os.fsencode, list_refs(repo))), refs_if_related(repo, source)
    deleted = {os.fsencode(loss.ref) for loss in look.losses}
    names = sorted(without_clashes(offered.keys() - present - deleted, present))
    if not names:
        return False
    with repo.locked() as held:
        whole = set(whole_tips(repo, (offered[name] + b"\n" for name in names)))
        if not (names := [name for name in names if offered[name] + b"\n" in whole]):
            return False
        shown = some_of([name_of(os.fsdecode(name)) for name in names])
        if not look.guard.since or look.guard.events:  # they may have been deleted on purpose
            repo.note("more-refs", f"{source.label} also has {shown}; push those that are wanted from there")
            return False
        keep_nameless(repo)  # or the first source would end the keeping of what only a later one names
        held.begin(WRITE_REFS)
        commands = (b"create %b\0%b\0" % (name, offered[name]) for name in names)
        repo.git("update-ref", "--no-deref", "--stdin", "-z", stdin=commands, idle=False)
    repo.note("refs", f"check that these refs, made as {source.label} has them, are wanted: {shown}")
    return True
