"""The verbs that find an object anywhere in the root, and erase it."""

import hashlib
import os
import re
import stat
import sys
from functools import partial
from typing import Annotated, Any

import typer

from gclane.cli.show import say
from gclane.cli.target import Config, Json, Root, Target
from gclane.util.errors import Refused
from gclane.util.units import MIB

Ids = Annotated[
    list[str],
    typer.Argument(metavar="ID|FILE", help="Of a blob, a commit or an LFS file, or a file to hash."),
]
# 1 is the answer "nowhere", and 2 a refusal.
UNKNOWN_STATUS = 3
# It is read into memory. A key or a config file is far smaller.
LARGEST_TEXT = 64 * MIB


def find(ids: Ids, as_json: Json = False, root: Root = None, config: Config = None) -> None:
    """Name every repository that has an object, and what keeps it. Exits 0 found, 1 nowhere, 3 unknown."""
    wanted = _request_for(ids)
    with Target(root, config).following(as_json) as (backend, follower):
        submit = partial(backend.submit, "find", **wanted)
        follower.add(submit(), submit)
        (job,) = follower.wait()
        if job.report and not as_json and len(ids) > 1:
            say(f"Found: {' '.join(job.report.found_ids) or 'none'}")
        raise typer.Exit({"found": 0, "nowhere": 1}.get(getattr(job.report, "answer", ""), UNKNOWN_STATUS))


def erase(
    ids: Ids,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Show what would go, and change nothing.")
    ] = False,
    yes: Annotated[bool, typer.Option("--yes", help="Do not ask.")] = False,
    drop_refs: Annotated[
        bool, typer.Option("--drop-refs", help="Delete refs that hold it and are no branch or tag.")
    ] = False,
    as_json: Json = False,
    root: Root = None,
    config: Config = None,
) -> None:
    """Remove an object from every repository, for good. Exits 1 unless it is then nowhere."""
    wanted = _request_for(ids)
    if not (dry_run or yes) and (as_json or not sys.stdin.isatty()):
        raise Refused("An erase must be confirmed. Run it on a terminal, or add --yes; --dry-run only looks.")
    with Target(root, config).following(as_json) as (backend, follower):
        submit = partial(backend.submit, "erase", **wanted, drop_refs=drop_refs)
        follower.add(submit(dry_run=True), partial(submit, dry_run=True))
        (preview,) = follower.wait()
        if not preview.report:
            return
        if preview.report.obstacles:
            unsaid = preview.report.obstacles if as_json else ()  # otherwise they were printed with the job
            raise Refused(" ".join(["Nothing was erased.", *unsaid]))
        if dry_run:
            return
        asking = not yes and (preview.report.before.found or preview.report.before.lfs_files)
        confirm = typer.prompt("This cannot be undone. Type erase to go on") if asking else "erase"
        confirmed = partial(submit, confirm=confirm, fingerprint=preview.report.fingerprint)
        follower.add(confirmed(), confirmed)
        follower.wait()


def _request_for(typed: list[str]) -> dict[str, Any]:
    """The ids that arguments stand for. A file gives its id in LFS, and as a blob in SHA-1 and SHA-256."""
    ids, from_files = [], True
    for each in typed:
        if re.fullmatch(r"[0-9a-fA-F,\s]*", each) and not os.path.isfile(each):
            ids.append(each)
            from_files = False
            continue
        try:
            if not stat.S_ISREG(os.stat(each).st_mode):  # the size of a pipe is not known
                raise OSError(None, "it is a folder or a pipe")
            with open(each, "rb") as file:
                ids.append(hashlib.file_digest(file, "sha256").hexdigest())
            for algorithm in (hashlib.sha1, hashlib.sha256):
                with open(each, "rb") as file:
                    header = b"blob %d\0" % os.fstat(file.fileno()).st_size
                    ids.append(hashlib.file_digest(file, partial(algorithm, header)).hexdigest())
                    file.seek(0)
                    text = file.read(LARGEST_TEXT + 1)
                # Git may have stored a text file from Windows with LF, as core.autocrlf has it.
                if len(text) <= LARGEST_TEXT and b"\r\n" in text and b"\0" not in text:
                    text = text.replace(b"\r\n", b"\n")
                    ids.append(algorithm(b"blob %d\0%b" % (len(text), text)).hexdigest())
        except OSError as error:
            message = f"{each[:200]} is no object id, and cannot be read as a file ({error.strerror})."
            raise Refused(f"{message} In a clone, git rev-parse COMMIT:PATH gives an id.") from None
    return {"ids": ids, "from_files": from_files}
