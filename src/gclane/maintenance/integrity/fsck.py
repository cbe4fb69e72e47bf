"""Running `git fsck`, and sorting what it says."""

import io
import os
import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field

from gclane.git.failures import failure, is_transient
from gclane.git.formats.ids import ObjectId
from gclane.git.formats.refs import Refs
from gclane.git.process import Finished
from gclane.repo.repository import Repository
from gclane.repo.root.names import name_of

_ID = r"[0-9a-f]{40}(?:[0-9a-f]{24})?"
_MISSING = re.compile(rf"missing \w+ ({_ID})(?: \((.*)\))?")
_BAD_REF = re.compile(rf"error: (.*): invalid sha1 pointer ({_ID})")
_BAD_REFLOG = re.compile(rf"error: (.*): invalid reflog entry ({_ID})")
# The content of an object whose hash is right. Clones take it, unless they set transfer.fsckObjects.
_ODDITY = re.compile(rf"(?:error|warning) in \w+ {_ID}[^:]*: (\w+): .*")
# Gerrit's HEAD can be refs/meta/config, and clones take that.
_HEAD_IS_NO_BRANCH = re.compile(r"HEAD points to something strange|HEAD: badHeadTarget")
_HARMLESS = re.compile(
    r"(notice:|warning|Checking|Verifying|dangling|broken link|\s+to |bad sha1 file).*|\s*"
)


@dataclass
class Fsck:
    """What one run of `git fsck` said, sorted by kind."""

    failed: bool
    missing: dict[ObjectId, str] = field(default_factory=dict)  # id: the name by which it was reached
    bad_refs: Refs = field(default_factory=dict)  # ref: the id that it holds
    bad_reflogs: dict[ObjectId, str] = field(default_factory=dict)  # id: ref
    dangling_symrefs: list[str] = field(default_factory=list)  # as git fetch --prune leaves origin/HEAD
    oddities: Counter[str] = field(default_factory=Counter)
    errors: list[str] = field(default_factory=list)  # all else

    @property
    def is_clean(self) -> bool:
        return not (self.missing or self.bad_refs or self.bad_reflogs or self.errors)

    @property
    def wanted(self) -> set[ObjectId]:
        """The absent objects that refs and reflogs lead to."""
        return {id for id in (*self.missing, *self.bad_refs.values(), *self.bad_reflogs) if id.strip("0")}


def run_fsck(repo: Repository, *options: str, config: Mapping[str, str] = {}) -> Fsck:
    """Run `git fsck` and sort its lines. Raises `JobFailure` if it could not finish."""
    finished = repo.git.attempt(
        "fsck", "--no-dangling", "--no-progress", *options, config=config, merged=True
    )
    output = finished.stdout.read()
    result = Fsck(failed=finished.status != 0)
    is_explained = False
    for line in map(os.fsdecode, output.splitlines()):
        if match := _MISSING.fullmatch(line):
            result.missing[match[1]] = match[2] or ""
        elif match := _BAD_REF.fullmatch(line):
            if not match[2].strip("0") and _is_symbolic(repo, name := match[1]):
                result.dangling_symrefs.append(name)
                is_explained = True
            else:
                result.bad_refs[match[1]] = match[2]
        elif match := _BAD_REFLOG.fullmatch(line):
            result.bad_reflogs[match[2]] = match[1]
        elif match := _ODDITY.fullmatch(line):
            result.oddities[match[1]] += 1
        elif _HEAD_IS_NO_BRANCH.search(line):
            is_explained = True
        elif result.failed and not _HARMLESS.fullmatch(line):
            result.errors.append(name_of(line))
    if is_transient(said := Finished(finished.status, io.BytesIO(), "\n".join(result.errors))):
        raise failure("git fsck", said)
    if result.failed and result.is_clean and not (result.oddities or is_explained):
        result.errors.append(os.fsdecode(output[-200:]) or f"it ended with status {finished.status}")
    return result


def _is_symbolic(repo: Repository, name: str) -> bool:
    """Whether a ref is a symbolic one. False for one that is a loop, or whose target is garbled."""
    return (
        name.startswith("refs/") and repo.git.attempt("symbolic-ref", "--quiet", name, idle=False).status == 0
    )
