"""Asking Gitea which commits its pull requests cite: old heads, reviewed commits and merge commits.

Forgejo's source has the same routes, filters and fields for all of this.
"""

import json
import re
import time
from collections.abc import Mapping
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
from gclane.util.fs import is_full_disk, remove

# Gitea dates a change in whole seconds, a moment before it commits it.
SLACK_SECONDS = 2
# A record with another number lacks some kinds of commit, so every pull request is read again.
EDITION = 2
# Empty pages that a timeline may have where its reviews cannot be counted: 150 comments on code in a row.
UNCOUNTED_PAGES = 3


def ask_cited(repo: Repository) -> Note | None:
    """Record the commits that the repository's pull requests cite. A note says why that failed.

    Only pull requests that have changed since the last time are read.
    """
    heads = _pull_heads(list_refs(repo))
    numbers = set(heads)
    if numbers and repo.name.count("/") > 1:
        why = "its name is not OWNER/NAME, so the root may be wrong; see gclane doctor"
        return Note("host-unknown", f"no unreachable object is deleted, because {why}")
    if not (numbers and (path := repo_path(repo.name))):
        with suppress(OSError):
            remove(f"{repo.git_dir}/{RECORD}/{CITED}")
        return None
    try:
        policy = repo.policy
        known = record.read_json(repo.git_dir, CITED)
        with as_root(), GiteaApi(policy.gitea_url or "", policy.gitea_token_file, repo.check) as api:
            known = _updated(repo, api, path, heads, known)
        try:
            record.write_json(repo.git_dir, CITED, known)
        except OSError as error:
            if not is_full_disk(error):
                raise
            repo.unrecorded_cited = known  # every job that deletes asks again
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
    repo: Repository, api: GiteaApi, path: str, heads: dict[str, str], known: dict[str, Any]
) -> dict[str, Any]:
    """The `known` record of cited commits, brought up to date for the pull requests with these heads."""
    started, numbers = time.time(), set(heads)
    about = api.call("GET", path)
    if not _is_usable(known, about["id"], started):
        known = {"since": 0, "by": {}}
    by = {number: cited for number, cited in known["by"].items() if number in numbers}
    record_so_far = {"id": about["id"], "since": 0, "edition": EDITION}
    if about["mirror"]:  # its refs/pull are its source's
        return record_so_far | {"by": by}
    if not about["has_pull_requests"]:
        return record_so_far | {"by": _while_turned_off(repo, api, path, numbers, by)}
    _require_same_heads(api, path, heads)
    last = known["since"] if known.get("edition") == EDITION else 0
    since = datetime.fromtimestamp(last, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
    # Every push, comment and review moves updated_at.
    changed = api.pages(f"{path}/issues?type=pulls&state=all&since={since}")
    page_size = _page_size(api) if changed else PAGE_SIZE
    for done, pull in enumerate(changed):
        repo.count(done, len(changed))
        by[str(pull["number"])] = _cited_by(api, path, pull, page_size)
    # By Gitea's own dates too, so that a clock that was ahead hides no later change.
    newest = max((datetime.fromisoformat(pull["updated_at"]).timestamp() + 1 for pull in changed), default=0)
    until = max(last, min(newest, started - SLACK_SECONDS))
    return record_so_far | {"since": until, "by": {number: cited for number, cited in by.items() if cited}}


def _pull_heads(refs: Mapping[str, str]) -> dict[str, str]:
    """The head of each pull request, by its number."""
    named = ((re.fullmatch(r"refs/pull/(\d+)/head", name), id) for name, id in refs.items())
    return {match[1]: id for match, id in named if match}


def _require_same_heads(api: GiteaApi, path: str, heads: dict[str, str]) -> None:
    """Refuse the word of a Gitea whose repository of this name is another, such as a staging copy's."""
    listed = api.call("GET", f"{path}/git/refs/pull", optional=True) or []
    theirs = _pull_heads({ref["ref"]: ref["object"]["sha"] for ref in listed})
    if not heads.items() <= theirs.items():
        cause = f"The pull requests that Gitea at {api.url} has here are not those on this disk."
        raise Refused(cause, "Unless one was pushed to just now, correct gitea_url.")


def _while_turned_off(
    repo: Repository, api: GiteaApi, path: str, numbers: set[str], by: dict[str, list[str]]
) -> dict[str, list[str]]:
    """What is on record, and what the timelines still show. Gitea hides all else of such pull requests."""
    for done, number in enumerate(sorted(numbers)):
        repo.count(done, len(numbers))
        timeline = f"{path}/issues/{number}/timeline"
        if api.status("GET", timeline + "?limit=1") != 404:  # with issues off too, it is
            by[number] = sorted({*by.get(number, ()), *_in_timeline(api, timeline, UNCOUNTED_PAGES)})
    return by


def _page_size(api: GiteaApi) -> int:
    return int(min(PAGE_SIZE, api.call("GET", "/settings/api")["max_response_items"]))


def _is_usable(known: dict[str, Any], id: int, now: float) -> bool:
    """Whether a record is well formed, is of the repository with this id, and is not from the future."""
    with suppress(KeyError, TypeError, AttributeError):
        lists = all(isinstance(each, list) for each in known["by"].values())
        return bool(lists and known["id"] == id and 0 <= known["since"] <= now)
    return False


def _cited_by(api: GiteaApi, path: str, pull: Any, page_size: int) -> list[str]:
    """The commits that one pull request's reviews, timeline and merge name."""
    number = pull["number"]
    reviews = api.pages(f"{path}/pulls/{number}/reviews")
    ids = {review["commit_id"] for review in reviews}
    # Comments on code are taken out of the timeline after it is paged.
    hidden = sum(review["comments_count"] for review in reviews)
    ids |= _in_timeline(api, f"{path}/issues/{number}/timeline", hidden // page_size)
    if pull["pull_request"]["merged"]:
        ids.add(api.call("GET", f"{path}/pulls/{number}")["merge_commit_sha"])
    return sorted(filter(None, ids))


def _in_timeline(api: GiteaApi, timeline: str, empty_pages: int) -> set[str]:
    """The commits that were pushed to a pull request, and those whose messages name it."""
    ids = set()
    for event in api.pages(timeline, empty_pages):
        ids.add(event["ref_commit_sha"])
        if event["type"] == "pull_push" and (push := json.loads(event["body"])):
            ids.update(push["commit_ids"] or ())
    return set(filter(None, ids))
