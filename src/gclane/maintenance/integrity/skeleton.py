"""Damage to the files without which Git does not open a repository. Starts no Git."""

import os
import re
from collections.abc import Iterator

from gclane.git.formats.reftable import REFTABLE_HEAD, has_reftable
from gclane.repo.record.health import Damage
from gclane.repo.survey import FAN_OUTS
from gclane.util.fs import listing, read_start, status_of

CONFIG_REMEDY = "gclane repair puts back the config of the last check, or writes a minimal one."
DECLARES_REFTABLE = re.compile(rb"(?im)^\s*refstorage\s*=\s*reftable\s*\n")
DANGLING_ALTERNATES = Damage(
    "alternates",
    "objects/info/alternates",
    "Its alternates lead nowhere.",
    "Write the lender's present path there. If it is gone, gclane repair copies what it can find.",
)


def broken_skeleton(git_dir: str) -> Iterator[Damage]:
    """Damage to HEAD, config and the main folders. It is quick enough for every repository of a scan."""
    start = read_start(git_dir + "/HEAD", 4096)
    if not is_valid_head(start) and not os.path.islink(git_dir + "/HEAD"):
        yield Damage("head", "HEAD", "HEAD is missing or garbled.", "gclane repair writes it again.")
    if not ((status := status_of(git_dir + "/config")) and status.st_size):
        yield Damage("config", "config", "config is missing or empty.", CONFIG_REMEDY)
    folders = ["objects", "refs"]
    if start == REFTABLE_HEAD:
        folders.append("reftable")
    for name in folders:
        if not os.path.isdir(f"{git_dir}/{name}"):
            remedy = (
                "If it is a link or a mount, bring its target back. Otherwise run gclane repair --from CLONE."
            )
            yield Damage("folder", name, f"The folder {name} is missing.", remedy)


def is_valid_head(content: bytes) -> bool:
    return bool(re.fullmatch(rb"(ref: *refs/[^\0-\x20\x7f]+|[0-9a-f]{40}|[0-9a-f]{64})\s*", content))


def formats_on_disk(git_dir: str) -> dict[str, str]:
    """The extensions that the repository's files show it to need."""
    objects = git_dir + "/objects"
    some_folder = next(iter(FAN_OUTS.intersection(listing(objects))), "pack")
    names = [*listing(objects + "/pack"), *listing(f"{objects}/{some_folder}")]
    needed = {}
    if any(re.fullmatch(r"pack-[0-9a-f]{64}\.pack|[0-9a-f]{62}", name) for name in names):
        needed["objectformat"] = "sha256"
    if has_reftable(git_dir):
        needed["refstorage"] = "reftable"
    return needed


def lost_formats(git_dir: str, config: bytes) -> list[str]:
    """The format settings that the files need and the config lacks. Git then misreads every object or ref."""
    needed = [("extensions", key, value) for key, value in formats_on_disk(git_dir).items()]
    if needed:
        needed.append(("core", "repositoryformatversion", "1"))
    return [
        f"{section}.{key} = {value}"
        for section, key, value in needed
        if not re.search(rf'(?is)\[{section}\][^[]*\s{key}\s*=\s*"?{value}'.encode(), config)
    ]
