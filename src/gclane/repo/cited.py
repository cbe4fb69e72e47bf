"""Commits that no ref need reach, and that the host's database cites. They are kept as if a ref did."""

import re
from collections.abc import Mapping
from contextlib import suppress

from gclane.git.command import NO_GRAPH, failure, may_pass
from gclane.repo import record
from gclane.repo.repository import Repository

CITED = "cited.json"


def cited_tips(repo: Repository, env: Mapping[str, str] = {}) -> list[bytes]:
    """As last recorded, and as lines for Git. Those whose history is gone already are left out."""
    ids = set[str]()
    with suppress(TypeError, AttributeError):
        ids = {id for cited in record.read_json(repo.git_dir, CITED).get("by", {}).values() for id in cited}
    length = 2 * repo.config.id_length
    wanted = [f"{id}\n".encode() for id in ids if re.fullmatch(f"[0-9a-f]{{{length}}}", str(id))]
    if not wanted:
        return []
    found = repo.git("cat-file", "--buffer", "--batch-check=%(objectname)", stdin=wanted, env=env)
    return _whole(repo, sorted(line for line in found if b" " not in line), env)


def _whole(repo: Repository, tips: list[bytes], env: Mapping[str, str]) -> list[bytes]:
    options = ("--objects", "--quiet", "--stdin", "--not", "--all", "--")
    if (
        not tips
        or not (walk := repo.git.attempt("rev-list", *options, stdin=tips, env=env, config=NO_GRAPH)).status
    ):
        return tips
    if may_pass(walk):
        raise failure("git rev-list", walk)
    half = len(tips) // 2
    return _whole(repo, tips[:half], env) + _whole(repo, tips[half:], env) if half else []
