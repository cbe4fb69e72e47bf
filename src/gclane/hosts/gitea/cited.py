"""Asking Gitea which commits its pull requests cite: their old heads, and those that were reviewed.

Forgejo's source has the same routes, filters and fields for all of this.
"""

import json
import re
import time
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

from gclane.git.owner import as_root
from gclane.hosts.gitea.api import PAGE_SIZE, GiteaApi, repo_path
from gclane.repo.record import files as record
from gclane.repo.record.files import RECORD
from gclane.repo.refs.cited import CITED
from gclane.repo.refs.listing import list_refs
from gclane.repo.repository import Repository
from gclane.util.errors import Note, Refused
from gclane.util.fs import remove

# Gitea dates a change in whole seconds, a moment before it commits it.
SLACK_SECONDS = 2


def ask_cited(repo: Repository) -> Note | None:
    """Record the commits that the repository's pull requests cite. A note says why that failed.

    Only pull requests that have changed since the last time are read.
    """
    numbers = set(re.findall(r"(?m)^refs/pull/(\d+)/head$", "\n".join(list_refs(repo))))
    if not (numbers and (path := repo_path(repo.name))):
        with suppress(OSError):
            remove(f"{repo.git_dir}/{RECORD}/{CITED}")
        return None
    try:
        policy = repo.policy
        known = record.read_json(repo.git_dir, CITED)
        with as_root(), GiteaApi(policy.gitea_url or "", policy.gitea_token_file, repo.check) as api:
            known = _updated(repo, api, path, numbers, known)
        record.write_json(repo.git_dir, CITED, known)
    except Refused as refusal:
        why = str(refusal)
    except OSError as error:
        why = f"Its answer could not be recorded ({error.strerror})."
    except (KeyError, TypeError, ValueError, AttributeError):
        why = "Its answer was not understood. Check GCLANE_GITEA_URL."
    else:
        return None
    return Note("host-unknown", f"no unreachable object is deleted, because Gitea may cite it. {why}")


def _updated(
    repo: Repository, api: GiteaApi, path: str, numbers: set[str], known: dict[str, Any]
) -> dict[str, Any]:
    """The `known` record of cited commits, brought up to date for the pull requests with these numbers."""
    started = time.time()
    about = api.call("GET", path)
    if not _is_usable(known, about["id"], started):
        known = {"since": 0, "by": {}}
    since = datetime.fromtimestamp(known["since"], UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
    # A mirror's refs/pull are its source's. Every push, comment and review moves updated_at.
    changed = [] if about["mirror"] else api.pages(f"{path}/issues?type=pulls&state=all&since={since}")
    page_size = PAGE_SIZE
    if changed:
        page_size = min(PAGE_SIZE, api.call("GET", "/settings/api")["max_response_items"])
    by = {number: cited for number, cited in known["by"].items() if number in numbers}
    for done, pull in enumerate(changed):
        repo.count(done, len(changed))
        by[str(pull["number"])] = _cited_by(api, path, pull["number"], page_size)
    # By Gitea's own dates too, so that a clock that was ahead hides no later change.
    newest = max((datetime.fromisoformat(pull["updated_at"]).timestamp() + 1 for pull in changed), default=0)
    until = max(known["since"], min(newest, started - SLACK_SECONDS))
    return {"id": about["id"], "since": until, "by": {number: cited for number, cited in by.items() if cited}}


def _is_usable(known: dict[str, Any], id: int, now: float) -> bool:
    """Whether a record is well formed, is of the repository with this id, and is not from the future."""
    with suppress(KeyError, TypeError, AttributeError):
        lists = all(isinstance(each, list) for each in known["by"].values())
        return bool(lists and known["id"] == id and 0 <= known["since"] <= now)
    return False


def _cited_by(api: GiteaApi, path: str, number: int, page_size: int) -> list[str]:
    """The commits that one pull request's reviews and pushes name."""
    reviews = api.pages(f"{path}/pulls/{number}/reviews")
    ids = {review["commit_id"] for review in reviews}
    # Comments on code are taken out of the timeline after it is paged.
    hidden = sum(review["comments_count"] for review in reviews)
    for event in api.pages(f"{path}/issues/{number}/timeline", hidden // page_size):
        if event["type"] == "pull_push" and (push := json.loads(event["body"])):
            ids.update(push["commit_ids"] or ())
    return sorted(filter(None, ids))
