"""The verbs that find an object anywhere in the root, and erase it."""

import hashlib
import os
import re
import shlex
import stat
import sys
from collections.abc import Collection, Sequence
from functools import partial
from itertools import chain
from typing import Any

import click

from gclane.cli.show import complain, say
from gclane.cli.target import Target, config_option, deletion_dry_run_option, json_option, root_option
from gclane.repo.root.names import name_of
from gclane.util.errors import Refused
from gclane.util.units import MIB

# 1 is the answer "nowhere", and 2 a refusal.
UNKNOWN_STATUS = 3
# It is read into memory. A key or a config file is far smaller.
LARGEST_TEXT = 64 * MIB
path_option = click.option(
    "--path", multiple=True, metavar="PATTERN", help="Every version that was ever at this path."
)
repo_option = click.option(
    "--repo", multiple=True, metavar="NAME", help="With --path: this repository and its forks."
)


@click.command(epilog="ID is that of a blob, a commit or an LFS file. FILE is a local file to hash.")
@click.argument("ids", metavar="[ID|FILE]...", nargs=-1)
@path_option
@repo_option
@json_option
@root_option
@config_option
def find(
    ids: tuple[str, ...],
    path: tuple[str, ...],
    repo: tuple[str, ...],
    as_json: bool,
    root: str | None,
    config: str | None,
) -> None:
    """Name every repository that has a file, and what keeps it.

    Exits with 0 if it is found, 1 if it is nowhere, and 3 if some place could not be read.
    """
    wanted, files = _request_for(ids, path, repo)
    with Target(root, config).following(as_json) as (backend, follower):
        submit = partial(backend.submit, "find", **wanted)
        follower.add(submit(), submit)
        (job,) = follower.wait()
        if job.report and not as_json and len(ids) > 1:
            say(f"Found: {' '.join(job.report.found_ids) or 'none'}")
        if job.report:
            _warn_of_unmatched(files, job.report.found_ids)
        raise SystemExit({"found": 0, "nowhere": 1}.get(getattr(job.report, "answer", ""), UNKNOWN_STATUS))


@click.command(epilog="ID is that of a blob, a commit or an LFS file. FILE is a local file to hash.")
@click.argument("ids", metavar="[ID|FILE]...", nargs=-1)
@path_option
@repo_option
@deletion_dry_run_option
@click.option("--yes", is_flag=True, help="Do not ask.")
@click.option("--drop-refs", is_flag=True, help="Delete refs that hold it and are no branch or tag.")
@json_option
@root_option
@config_option
def erase(
    ids: tuple[str, ...],
    path: tuple[str, ...],
    repo: tuple[str, ...],
    dry_run: bool,
    yes: bool,
    drop_refs: bool,
    as_json: bool,
    root: str | None,
    config: str | None,
) -> None:
    """Remove a file from every repository and the backup, for good. Exits 1 unless it is then nowhere."""
    wanted, files = _request_for(ids, path, repo)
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
        has_unmatched = _warn_of_unmatched(files, preview.report.before.found_ids)
        if not preview.report.is_complete or (dry_run and has_unmatched):
            raise SystemExit(1)
        if dry_run:
            return
        asking = not yes and preview.report.before.answer == "found"
        confirm = click.prompt("This cannot be undone. Type erase to go on") if asking else "erase"
        confirmed = partial(submit, confirm=confirm, fingerprint=preview.report.fingerprint)
        follower.add(confirmed(), confirmed)
        follower.wait()
        if has_unmatched:
            raise SystemExit(1)


def _warn_of_unmatched(files: dict[str, list[str]], found: Collection[str]) -> bool:
    """Say of each local file that nothing matches it. Returns whether there is one."""
    unmatched = [file for file, ids in files.items() if set(ids).isdisjoint(found)]
    for file in unmatched:
        complain(
            f"The local file {name_of(os.path.abspath(file))} was hashed, and nothing has exactly its bytes. "
            f"For every version of a file in the repositories, give --path {shlex.quote(name_of(file))}"
        )
    return bool(unmatched)


def _request_for(
    typed: Sequence[str], paths: Sequence[str], repos: Sequence[str]
) -> tuple[dict[str, Any], dict[str, list[str]]]:
    """The fields of the request, and the ids of each local file among the arguments."""
    path, *more_paths = paths or [""]
    repo, *more_repos = repos or [""]
    if more_paths or more_repos:  # or the last would silently win
        raise Refused("Give --path and --repo once each.", "For another, run the command again.")
    if not typed and not path:
        raise Refused("Give --path and the file's path in the repository, or an id, or a local copy.")
    ids = [each for each in typed if re.fullmatch(r"[0-9a-fA-F,\s]*", each) and not os.path.isfile(each)]
    files = {each: _ids_of(each) for each in typed if each not in ids}
    request = {
        "ids": [*ids, *chain.from_iterable(files.values())],
        "from_files": not ids,
        "path": name_of(path) or None,
        "repo": name_of(repo) or None,
    }
    return request, files


def _ids_of(path: str) -> list[str]:
    """A file's id in LFS, and as a blob in SHA-1 and SHA-256."""
    try:
        if not stat.S_ISREG(os.stat(path).st_mode):  # the size of a pipe is not known
            raise OSError(None, "it is a folder or a pipe")
        with open(path, "rb") as file:
            text = file.read(LARGEST_TEXT + 1)
            header, ids = b"blob %d\0" % os.fstat(file.fileno()).st_size, []
            for hasher in (hashlib.sha256, partial(hashlib.sha1, header), partial(hashlib.sha256, header)):
                file.seek(0)
                ids.append(hashlib.file_digest(file, hasher).hexdigest())
    except OSError as error:
        cause = f"{path[:200]} is no object id, and cannot be read as a file ({error.strerror})."
        raise Refused(cause, "For a path in the repositories, give --path.") from None
    # Git may have stored a text file from Windows with LF, as core.autocrlf has it.
    if len(text) <= LARGEST_TEXT and b"\r\n" in text and b"\0" not in text:
        text = text.replace(b"\r\n", b"\n")
        blob = b"blob %d\0%b" % (len(text), text)
        ids += (hashlib.sha1(blob).hexdigest(), hashlib.sha256(blob).hexdigest())
    return ids
