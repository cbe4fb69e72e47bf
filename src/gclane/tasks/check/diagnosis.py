"""Finding out what is damaged in a repository, with the remedy for each kind of damage."""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress

from gclane.errors import ErrorCode, JobFailure
from gclane.fs import head, listing
from gclane.git.command import failure, may_pass, without_advice
from gclane.git.owner import LARGEST_FILE
from gclane.repo import record
from gclane.repo.checksums import has_crcs, loose_id, unreadable_ids
from gclane.repo.loans import aliases, lenders_of
from gclane.repo.names import name_of
from gclane.repo.packindex import tail
from gclane.repo.record import MOST_LISTED, Damage
from gclane.repo.repository import Repository
from gclane.repo.survey import LOOSE_NAME
from gclane.tasks.check import affected
from gclane.tasks.check.basics import broken_skeleton, lost_formats
from gclane.tasks.check.fsck import Fsck, run_fsck
from gclane.tasks.check.tables import bad_tables
from gclane.units import plural

_REBUILD = "Nothing is lost: gclane repair makes it again."
_FIND = "gclane repair keeps what is readable and seeks the rest on this box, or --from a clone."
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
    remedy = "gclane repair puts back the config of the last check, or writes a minimal one."
    if lost := lost_formats(repo.git_dir, head(repo.git_dir + "/config", LARGEST_FILE)):
        return [Damage("config", "config", f"config has lost {' and '.join(lost)}.", remedy)]
    try:
        _ = repo.config
        if head(repo.git_dir + "/config", LARGEST_FILE) != record.read(repo.git_dir, "config"):
            # The two commands of a clone, given nothing to do. They read settings that others pass over.
            for command in (("upload-pack", "--advertise-refs", "."), ("pack-objects", "--stdout", "-q")):
                probe = repo.git.attempt(*command, idle=False, env={"GIT_PROTOCOL": "version=2"})
                if probe.status and "config" in probe.stderr:
                    raise failure(f"git {command[0]}", probe)
    except JobFailure as error:
        said = without_advice(error)
        # These are no damage: a Git that is too old for the repository, and a box that is short of something.
        if not re.search(r"config|repo version|extension|not a git repo", said.partition("failed:")[2]) or (
            "unknown repository extension" in said
        ):
            raise JobFailure(ErrorCode.CRASHED, said) from None
        return [Damage("config", "config", f"Git cannot read config ({said.rstrip('.')}).", remedy)]
    return []


def mismatched_pairs(repo: Repository, files: Sequence[str]) -> Iterator[str]:
    """Files that are wrong beside another: an index of another pack, a graph chain with a gap."""
    present, length = set(files), repo.config.id_length
    for file in files:
        if file.endswith(".idx") and (pack := file[:-3] + "pack") in present:
            with suppress(FileNotFoundError):
                if tail(f"{repo.git_dir}/{file}", 2 * length)[:length] != tail(
                    f"{repo.git_dir}/{pack}", length
                ):
                    yield file
    chain = "objects/info/commit-graphs/commit-graph-chain"
    if os.path.exists(path := f"{repo.git_dir}/{chain}"):
        graphs = [
            f"{os.path.dirname(path)}/graph-{os.fsdecode(line)}.graph" for line in head(path, -1).splitlines()
        ]
        if not (graphs and all(map(os.path.exists, graphs))) and not lenders_of(repo.objects):
            yield chain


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
        ids, code = unreadable_ids(repo, stem)[0] if indexed else set[bytes](), "pack"
        message = f"{name} is corrupt" + f", and {plural(len(ids), 'object')} in it cannot be read" * bool(
            ids
        )
    elif LOOSE_NAME.fullmatch(os.path.basename(file)):
        ids, code, message = {loose_id(file)}, "object", f"{name} is empty or corrupt"
    else:
        return Damage("derived", name, f"{name} is corrupt or cut short.", _REBUILD)
    if (needed_by := affected.of_unreadable(repo, ids)) or code == "pack":
        return Damage(code, name, message + ".", _FIND, *needed_by or ())
    return Damage("junk", name, f"{message}, and no ref needs it.", "gclane repair sets it aside.")


def unreadable_refs(repo: Repository) -> list[Damage]:
    listed = repo.git.attempt("for-each-ref", "--format=%(refname)")
    if may_pass(listed):
        raise failure("git for-each-ref", listed)
    if listed.status:
        file = "reftable" if os.path.isdir(repo.git_dir + "/reftable") else "packed-refs"
        return [Damage("refs", file, f"The refs cannot be read ({_last(listed.stderr)}).", _REFS)]
    names = tuple(re.findall(r"ignoring (?:broken ref|ref with broken name) (.*)", listed.stderr))[
        :MOST_LISTED
    ]
    return [Damage("refs", names[0], "A ref is empty or garbled.", _REFS, names)] if names else []


def damaged_tables(repo: Repository) -> list[Damage]:
    names = [f"reftable/{name_of(table)}" for table in bad_tables(repo.git_dir)]
    return [Damage("refs", name, f"{name} is corrupt or missing.", _REFS) for name in names]


def dangling_alternates(repo: Repository) -> list[Damage]:
    gone = [lender for lender in lenders_of(repo.objects) if not os.path.isdir(lender)]
    if repo.policy.root and any(any(aliases(lender, repo.policy.root)) for lender in gone):
        message = "It cannot be checked from here: its alternates are paths in the host's container."
        raise JobFailure(ErrorCode.CRASHED, message)
    remedy = "Write the lender's present path there. If it is gone, gclane repair copies what it can find."
    return [Damage("alternates", "objects/info/alternates", "Its alternates lead nowhere.", remedy)] * bool(
        gone
    )


def reported_by_fsck(repo: Repository, first: Fsck) -> list[Damage]:
    """A push that lands during fsck looks like damage, so only what a second run also finds counts."""
    again = run_fsck(repo, "--name-objects", *["--connectivity-only"] * (not first.errors))
    wanted, damage = first.wanted & again.wanted, []
    reached = [*((id, ref) for ref, id in again.bad_refs.items()), *again.missing.items()]
    if names := [(id, name) for id, name in reached if id + b"\n" in wanted]:
        missing = list(dict.fromkeys(id.decode() for id, _ in names))
        ids = ", ".join(missing[:3]) + ", ..." * (len(missing) > 3)
        unindexed = [
            name for name in pack_names(repo) if not os.path.exists(f"{repo.git_dir}/{name[:-4]}idx")
        ]
        message = f"{plural(len(missing), 'object')} cannot be found ({ids})."
        message += "".join(f" {name_of(name)} has no index." for name in unindexed[:1])
        damage.append(
            Damage("missing", "", message, _FIND, *affected.of_missing(repo, (name for _, name in names)))
        )
    elif logs := [os.fsdecode(ref) for id, ref in again.bad_reflogs.items() if id in first.bad_reflogs]:
        remedy = "Clones still work. gclane repair finds the commits, or drops those entries."
        refs = tuple(map(name_of, dict.fromkeys(logs)))[:MOST_LISTED]
        damage.append(Damage("reflog", "", "A reflog names commits that are gone.", remedy, refs))
    errors = [error for error in again.errors if error in first.errors]
    errors += (
        f"{name_of(os.fsdecode(ref))} is broken" for ref, id in again.bad_refs.items() if not id.strip(b"0")
    )
    if errors and not damage:
        said = "; ".join(re.sub("^(error|fatal): ", "", error) for error in list(dict.fromkeys(errors))[:3])
        for lender in lenders_of(repo.objects):
            said = said.replace(lender, "its lender's objects")
        damage.append(Damage("fsck", "", f"git fsck says: {said[:500].rstrip('.')}.", "Try gclane repair."))
    return damage


def pack_names(repo: Repository) -> list[str]:
    names = listing(repo.objects + "/pack")
    return [
        f"objects/pack/{name}"
        for name in sorted(names)
        if name.startswith("pack-") and name.endswith(".pack")
    ]


def _last(stderr: str) -> str:
    return stderr.strip().rpartition("\n")[2].removeprefix("fatal: ")[:200]
