"""Making branches and tags through Gitea, so that it lists them and a person's rights count."""

import logging
from urllib.parse import quote

from gclane.git import queries
from gclane.git.formats.ids import ObjectId
from gclane.git.formats.refs import Refs
from gclane.git.owner import as_root
from gclane.hosts.database import BRANCHES_AND_TAGS
from gclane.hosts.gitea.api import GiteaApi, repo_path
from gclane.repo.repository import Repository
from gclane.repo.root.names import name_of
from gclane.util.errors import Refused

log = logging.getLogger("gclane")

_ANOTHER_NAME = "Restore it under another name (on the command line, with --as)."


def make_refs(
    repo: Repository, url: str, token_file: str | None, refs: Refs, user: str | None
) -> dict[str, str]:
    """Have Gitea make the branches and tags among the refs. Returns why any was not, for an owner.

    With no user, or an organisation, it acts as the owner of gclane's token.
    """
    pending = {ref: _commit_of(repo, id) for ref, id in refs.items() if ref.startswith(BRANCHES_AND_TAGS)}
    if not (pending and (path := repo_path(repo.name))):
        return {}
    refused, total = {}, len(pending)
    try:
        with as_root(), GiteaApi(url, token_file, repo.check) as api:
            api.call("GET", "/user")  # below, a 404 must mean what Gitea means
            if (about := api.call("GET", path, optional=True)) is None:  # it has not adopted this one
                return {}
            if why := _why_read_only(about):
                return dict.fromkeys(pending, why)
            sudo = f"?sudo={quote(user, safe='')}" if user and not _is_organisation(api, user) else ""
            for ref, commit in pending.copy().items():
                if why := _make_ref(api, path, sudo, ref, commit):
                    refused[ref] = why
                del pending[ref]
                repo.count(total - len(pending), total)
    except Refused as trouble:  # its message has addresses, which are for admins
        log.warning("%s", trouble)
        refused |= dict.fromkeys(
            pending, "Gitea cannot be asked. Try again; gclane doctor tells an admin why."
        )
    return refused


def _is_organisation(api: GiteaApi, name: str) -> bool:
    """Whether it is an account that a search for users leaves out. /orgs would take one more scope."""
    account = api.call("GET", f"/users/{quote(name, safe='')}", optional=True)
    return bool(account) and not api.call("GET", f"/users/search?uid={account['id']}")["data"]


def _commit_of(repo: Repository, id: ObjectId) -> ObjectId:
    """What a tag object leads to. The API cannot make a tag with the id of one that exists."""
    return next(iter(queries.resolve_names(repo.git.urgent(), [id + "^{}"])), id)


def _why_read_only(about: dict[str, object]) -> str | None:
    if about["archived"]:
        return "The repository is archived. Unarchive it in Gitea first."
    if about["mirror"]:
        return "Gitea changes no ref of a mirror. Convert it to a regular repository in its settings first."
    return None


def _make_ref(api: GiteaApi, path: str, sudo: str, ref: str, commit: ObjectId) -> str | None:
    """Make one branch or tag, or say why Gitea would not."""
    _, kind, name = ref.split("/", 2)
    if name_of(name) != name:
        return f"Gitea takes no name that is not UTF-8. {_ANOTHER_NAME}"
    if kind == "heads":
        status, said = api.attempt(
            "POST", f"{path}/branches{sudo}", new_branch_name=name, old_ref_name=commit
        )
    else:
        status, said = api.attempt("POST", f"{path}/tags{sudo}", tag_name=name, target=commit)
        if status == 409:  # its database still has the name
            if draft := _draft_of(api, path, name):
                release = f"{path}/releases/{draft}{sudo}"
                status, said = api.attempt("PATCH", release, draft=False, target_commitish=commit)
            elif not (sudo and api.call("GET", f"{path}/tag_protections", optional=True)):
                return None  # Gitea lists it already, so only the ref is lacking
    if status in (200, 201):
        return None
    log.info("Gitea refused %s in %s with %d: %s", name_of(ref), path, status, said)
    if status in (403, 404):
        return "Gitea does not let this user write to the repository. Ask one who may."
    # A refusal by its hook is a 500, whose text has the server's paths for an admin, and is empty for others.
    return f"Gitea refused it with {status}, as it does a protected name. {_ANOTHER_NAME}"


def _draft_of(api: GiteaApi, path: str, tag: str) -> int | None:
    """The release that became a draft when its tag was deleted. A push of the tag would publish it too."""
    drafts = api.pages(f"{path}/releases?draft=true")
    return next((each["id"] for each in drafts if each["tag_name"] == tag and each["draft"]), None)
