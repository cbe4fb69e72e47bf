"""Finding out what is damaged in a repository, with the remedy for each kind of damage."""

import os
import re
import shlex
from collections.abc import Iterator, Sequence, Set
from contextlib import suppress

from gclane.git import queries
from gclane.git.failures import UnexplainedFailure, failure, is_transient
from gclane.git.formats.ids import ObjectId
from gclane.git.formats.packindex import has_crcs, is_index_of_pack
from gclane.git.formats.reftable import has_reftable
from gclane.git.owner import LARGEST_FILE
from gclane.maintenance.integrity import affected
from gclane.maintenance.integrity.fsck import Fsck, run_fsck
from gclane.maintenance.integrity.skeleton import (
    CONFIG_REMEDY,
    DANGLING_ALTERNATES,
    DECLARES_REFTABLE,
    broken_skeleton,
    lost_formats,
)
from gclane.repo.objects.checksums import loose_id, unreadable_ids
from gclane.repo.record import files as record
from gclane.repo.record.files import RECORD
from gclane.repo.record.health import MOST_LISTED, Damage
from gclane.repo.record.reftables import bad_tables
from gclane.repo.refs.listing import list_refs
from gclane.repo.refs.roots import head_leads_somewhere
from gclane.repo.repository import Repository
from gclane.repo.root.borrowers import aliases, lenders_of, lost_lenders
from gclane.repo.root.names import name_of
from gclane.repo.survey import LOOSE_NAME, is_graph_chain_broken
from gclane.util.errors import ErrorCode, JobFailure
from gclane.util.fs import listing, modified, read_start
from gclane.util.text import plural

_NAMING = ("--name-objects", "--connectivity-only")
_NO_INDEXES = {"core.commitGraph": "false", "core.multiPackIndex": "false"}

_REBUILD = "Nothing is lost: gclane repair makes it again."
_FIND = "gclane repair keeps what is readable and looks for the rest; add --from CLONE if you have one."
_REFS = "gclane repair restores refs from reflogs and from the last check; add --from CLONE if you have one."
# It names no lender, because the owner reads it.
DAMAGED_LENDER = Damage(
    "lender",
    "objects/info/alternates",
    "A file that it borrows through alternates is corrupt.",
    "gclane repair of it or of its lender heals both. A lender outside the root needs its own --root.",
)


def cannot_open(repo: Repository) -> list[Damage]:
    """Damage that keeps Git from reading anything else."""
    if damage := list(broken_skeleton(repo.git_dir)):
        return damage
    if what := _what_config_lost(repo.git_dir):
        return [Damage("config", "config", f"config {what}.", CONFIG_REMEDY)]
    try:
        _ = repo.config
        if read_start(repo.git_dir + "/config", LARGEST_FILE) != record.read(repo.git_dir, "config"):
            # The two commands of a clone, given nothing to do. They read settings that others pass over.
            for command in (("upload-pack", "--advertise-refs", "."), ("pack-objects", "--stdout", "-q")):
                probe = repo.git.attempt(*command, idle=False, env={"GIT_PROTOCOL": "version=2"})
                if probe.status and "config" in probe.stderr:
                    raise failure(f"git {command[0]}", probe)
    except UnexplainedFailure as error:
        if not re.search(r"config|repo version|extension|not a git repo", error.gits_words):
            raise JobFailure(ErrorCode.CRASHED, error.cause) from None
        return [Damage("config", "config", f"Git cannot read config ({error.gits_words}).", CONFIG_REMEDY)]
    return []


def _what_config_lost(git_dir: str) -> str | None:
    """What is wrong with the config, as the words that follow "config" in a message, or None."""
    path = git_dir + "/config"
    config = read_start(path, LARGEST_FILE)
    saved = record.read(git_dir, "config")
    if lost := lost_formats(git_dir, config):
        return f"has lost {' and '.join(lost)}"
    if (
        DECLARES_REFTABLE.search(config)
        and not has_reftable(git_dir)
        and os.path.isdir(git_dir + "/refs/heads")
    ):
        return "declares a reftable, and the refs are in files"
    is_start_of_saved = config != saved and saved.startswith(config)
    # An edit would have moved its mtime past the check's, and would have left the format's version.
    is_edited = (
        modified(path) >= modified(f"{git_dir}/{RECORD}/config") and b"formatversion" in config.lower()
    )
    return "is cut short" if is_start_of_saved and not is_edited else None


def mismatched_pairs(repo: Repository, files: Sequence[str]) -> Iterator[str]:
    """Files that are wrong beside another: an index of another pack, a graph chain with a gap."""
    present = set(files)
    id_length = repo.config.id_length
    for file in files:
        if file.endswith(".idx") and file[:-3] + "pack" in present:
            with suppress(FileNotFoundError):
                if not is_index_of_pack(f"{repo.git_dir}/{file[:-4]}", id_length):
                    yield file
    if is_graph_chain_broken(repo.objects):
        yield "objects/info/commit-graphs/commit-graph-chain"


def damaged_files(repo: Repository, files: Sequence[str]) -> list[Damage]:
    """One finding for each file that does not match its checksum."""
    return [_damaged_file(repo, file, files) for file in files[:MOST_LISTED]]


def _damaged_file(repo: Repository, file: str, all_bad: Sequence[str]) -> Damage:
    name, stem = name_of(file), file.removesuffix(".pack")
    if file == "index":
        return Damage(
            "index",
            name,
            "index is corrupt.",
            "gclane repair makes it again from HEAD. What was staged is not kept.",
        )
    if file.endswith(".pack"):
        indexed = stem + ".idx" not in all_bad and has_crcs(f"{repo.git_dir}/{stem}")
        ids = unreadable_ids(repo, stem)[0] if indexed else set[ObjectId]()
        code = "pack"
        message = f"{name} is corrupt"
        if ids:
            message += f", and {plural(len(ids), 'object')} in it cannot be read"
    elif LOOSE_NAME.fullmatch(os.path.basename(file)):
        ids = {loose_id(file)}
        code = "object"
        message = f"{name} is empty or corrupt"
    else:
        return Damage("derived", name, f"{name} is corrupt or cut short.", _REBUILD)
    if (needed_by := affected.of_unreadable(repo, ids)) or code == "pack":
        refs, paths = needed_by or ((), ())
        return Damage.of_refs(code, name, message + ".", _FIND, refs, paths)
    return Damage("junk", name, f"{message}, and no ref needs it.", "gclane repair sets it aside.")


def unreadable_refs(repo: Repository) -> list[Damage]:
    listed = repo.git.attempt("for-each-ref", "--format=%(refname)")
    if is_transient(listed):
        raise failure("git for-each-ref", listed)
    if listed.status:
        file = "reftable" if os.path.isdir(repo.git_dir + "/reftable") else "packed-refs"
        return [Damage("refs", file, f"The refs cannot be read ({_last_complaint(listed.stderr)}).", _REFS)]
    names = re.findall(r"ignoring (?:broken ref|ref with broken name) (.*)", listed.stderr)
    # Only the end of what Git says is kept.
    names = sorted({*names, *(name_of(name) for name, id in list_refs(repo).items() if not id)})
    message = (
        "A ref is empty or garbled." if len(names) == 1 else f"{len(names):,} refs are empty or garbled."
    )
    return [Damage.of_refs("refs", names[0], message, _REFS, names)] if names else []


def wrong_head(repo: Repository) -> list[Damage]:
    """Damage if HEAD names no branch. If only its branch is missing, that is a note."""
    if head_leads_somewhere(repo):
        return []
    name = repo.git.attempt("symbolic-ref", "-q", "HEAD", idle=False).stdout.read().strip()
    if not name:  # its branch is a loop, or it is detached, which fsck judges
        return unreadable_refs(repo)
    if not name.startswith(b"refs/heads/"):
        return [Damage("head", "HEAD", "HEAD names no branch.", "gclane repair writes it again.")]
    if branches := [ref for ref in list_refs(repo) if ref.startswith("refs/heads/")]:
        better = next(
            (ref for ref in ("refs/heads/main", "refs/heads/master") if ref in branches), branches[0]
        )
        repo.note(
            "head",
            f"HEAD names {name_of(os.fsdecode(name))}, which does not exist, so a clone checks out nothing. "
            "Restore that branch, or choose another on the host or with: "
            f"git symbolic-ref HEAD {shlex.quote(name_of(better))}",
        )
    return []


def staged_and_missing(repo: Repository) -> list[Damage]:
    """Damage if a worktree's index needs a missing object. An old Git's fsck passes over those indexes."""
    if not listing(repo.git_dir + "/worktrees"):
        return []
    walk = queries.connectivity(repo.git, "--indexed-objects").trusted()
    remedy = "git add that file again in its worktree, or run gclane repair with --accept-loss."
    message = f"A worktree's index cannot be used ({_last_complaint(walk.complaints)})."
    return [] if walk.is_complete else [Damage("index", "worktrees", message, remedy)]


def damaged_tables(repo: Repository) -> list[Damage]:
    names = [f"reftable/{name_of(table)}" for table in bad_tables(repo.git_dir)]
    return [Damage("refs", name, f"{name} is corrupt or missing.", _REFS) for name in names]


def dangling_alternates(repo: Repository) -> list[Damage]:
    """Damage if a lender is gone. Raises `JobFailure` if the alternates seem to be a container's paths."""
    if lost_lenders(repo.objects, repo.policy.root):
        return [DANGLING_ALTERNATES]
    for lender in lenders_of(repo.objects):
        if not os.path.isdir(lender):
            raise JobFailure(
                ErrorCode.CRASHED,
                "It cannot be checked from here: its alternates seem to be paths in the host's container. "
                "If the host runs in none, correct objects/info/alternates; its lender seems to be "
                f"'{name_of(next(aliases(lender, repo.policy.root or ''), ''))}'.",
            )
    return []


def missing_besides(repo: Repository, bad_files: Sequence[str]) -> list[Damage]:
    """Objects that are missing, in a repository where other damage has been found already."""
    if any(file.endswith((".pack", ".idx")) for file in bad_files):  # all of its objects would seem missing
        return []
    with suppress(JobFailure):
        first = run_fsck(repo, "--connectivity-only", config=_NO_INDEXES)
        explained = {loose_id(file) for file in bad_files}
        if first.wanted - explained:
            return _missing(repo, first, run_fsck(repo, *_NAMING, config=_NO_INDEXES), explained)
    return []


def _missing(
    repo: Repository, first: Fsck, again: Fsck, but_for: Set[ObjectId] = frozenset()
) -> list[Damage]:
    """One finding for the objects that both runs of fsck missed, other than those in `but_for`."""
    wanted = (first.wanted & again.wanted) - but_for
    reached = [*((id, ref) for ref, id in again.bad_refs.items()), *again.missing.items()]
    if not (names := [(id, name) for id, name in reached if id in wanted]):
        return []
    missing = list(dict.fromkeys(id for id, _ in names))
    ids = ", ".join(missing[:3]) + (", ..." if missing[3:] else "")
    message = f"{plural(len(missing), 'object')} cannot be found ({ids})."
    if unindexed := [
        name for name in pack_names(repo) if not os.path.exists(f"{repo.git_dir}/{name[:-4]}idx")
    ]:
        message += f" {name_of(unindexed[0])} has no index."
    if packless := repo.survey().packless:
        message += f" {name_of(os.path.relpath(packless[0], repo.git_dir))[:-3]}pack is gone."
    refs, paths = affected.of_missing(repo, (name for _, name in names))
    return [Damage.of_refs("missing", "", message, _FIND, refs, paths)]


def reported_by_fsck(repo: Repository, first: Fsck) -> list[Damage]:
    """Run fsck again, and return the damage that it confirms.

    A push that lands during fsck looks like damage, so only what a second run also finds counts.
    """
    options = ("--name-objects",) if first.errors else _NAMING
    again = run_fsck(repo, *options)
    damage = _missing(repo, first, again)
    logs = [ref for id, ref in again.bad_reflogs.items() if id in first.bad_reflogs]
    if logs and not damage:
        remedy = "Clones still work. gclane repair finds the commits, or drops those entries."
        refs = list(map(name_of, dict.fromkeys(logs)))
        damage.append(Damage.of_refs("reflog", "", "A reflog names commits that are gone.", remedy, refs))
    errors = [error for error in again.errors if error in first.errors]
    errors += (f"{name_of(ref)} is broken" for ref, id in again.bad_refs.items() if not id.strip("0"))
    if errors and not damage:
        said = "; ".join(re.sub("^(error|fatal): ", "", error) for error in list(dict.fromkeys(errors))[:3])
        for lender in lenders_of(repo.objects):
            said = said.replace(lender, "its lender's objects")
        damage.append(Damage("fsck", "", f"git fsck says: {said[:500].rstrip('.')}.", "Try gclane repair."))
    return damage


def pack_names(repo: Repository) -> list[str]:
    """The repository's .pack files, as sorted paths below its Git folder."""
    names = listing(repo.objects + "/pack")
    return [
        f"objects/pack/{name}"
        for name in sorted(names)
        if name.startswith("pack-") and name.endswith(".pack")
    ]


def _last_complaint(stderr: str) -> str:
    return stderr.strip().rpartition("\n")[2].removeprefix("fatal: ")[:200]
