"""Commits that no ref need reach, and that the host's database cites. They are kept as if a ref did."""

import re
from contextlib import suppress

from gclane.git.command import Git
from gclane.git.formats.ids import ObjectId
from gclane.repo.record import files as record
from gclane.repo.refs.history import whole_tips
from gclane.repo.repository import Repository

CITED = "cited.json"


def cited_tips(repo: Repository, git: Git | None = None) -> list[ObjectId]:
    """The cited commits as last recorded, less those whose history is gone already."""
    ids = set[str]()
    with suppress(TypeError, AttributeError):
        answer = repo.unrecorded_cited or record.read_json(repo.git_dir, CITED)
        ids = {id for cited in answer.get("by", {}).values() for id in cited}
    length = 2 * repo.config.id_length
    return whole_tips(repo, [str(id) for id in ids if re.fullmatch(f"[0-9a-f]{{{length}}}", str(id))], git)
