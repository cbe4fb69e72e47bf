"""Commits that no ref need reach, and that the host's database cites. They are kept as if a ref did."""

import re
from collections.abc import Mapping
from contextlib import suppress

from gclane.repo import record
from gclane.repo.history import whole_tips
from gclane.repo.repository import Repository

CITED = "cited.json"


def cited_tips(repo: Repository, env: Mapping[str, str] = {}) -> list[bytes]:
    """As last recorded, and as lines for Git. Those whose history is gone already are left out."""
    ids = set[str]()
    with suppress(TypeError, AttributeError):
        ids = {id for cited in record.read_json(repo.git_dir, CITED).get("by", {}).values() for id in cited}
    length = 2 * repo.config.id_length
    wanted = [f"{id}\n".encode() for id in ids if re.fullmatch(f"[0-9a-f]{{{length}}}", str(id))]
    return whole_tips(repo, wanted, env)
