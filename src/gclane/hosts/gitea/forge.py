"""Gitea: an account is a user or an organisation, and only Gitea's API changes it."""

import os
import re
from collections.abc import Callable, Iterator
from typing import Any

from gclane.git.process import Supervisor
from gclane.hosts.disk import other_files
from gclane.hosts.forge import Changes, Contents, Forge, Lockout, no_such_account
from gclane.hosts.gitea.api import GiteaApi, NoEffect
from gclane.repo.root.walk import readable_repositories
from gclane.util.errors import Conflict, Note, Refused, Unavailable
from gclane.util.text import plural, some_of

# Members of an organisation can make repositories during its purge. More rounds mean a script is at it.
ROUNDS = 5
_WHAT_AN_ACCOUNT_IS = "Give the present name of a Gitea user or organisation."
_NOTES = (
    Note("remains", "Forks stay, and so do the account's commits in other people's pull requests."),
    Note("not-counted", "Attachments and packages lie outside the root and are not counted."),
)
_USER_NOTE = Note(
    "ghost",
    "Gitea deletes the user's comments and packages too. "
    "Their issues elsewhere stay, under the placeholder user Ghost.",
)
_FORGEJO_USER_NOTE = Note(
    "ghost", "The user's issues and comments elsewhere stay, under the placeholder user Ghost."
)


class GiteaForge(Forge):
    name = "gitea"

    def __init__(self, root: str, url: str, token_file: str, lenders: tuple[str, ...] = ()) -> None:
        super().__init__(root, lenders)
        self._url, self._token_file = url, token_file

    def account_named(self, text: str) -> str:
        if not re.fullmatch(r"\w[\w.-]{0,254}", text, re.ASCII):
            raise no_such_account(text, _WHAT_AN_ACCOUNT_IS)
        return text.lower()

    def inspect(
        self, account: str, lockout: Lockout | None, check: Callable[[], None] = lambda: None
    ) -> Contents:
        folder = os.path.join(self.root, account)
        with self._api(check) as api:
            caller = _require_admin(api)
            owner = _owner(api, account, lockout)
            if owner is None and lockout and lockout.deleting:
                gone = Note("gone", f"The {account} that was locked out has been deleted or renamed already.")
                return Contents("", (), notes=(gone,))
            if owner is None:
                raise no_such_account(account, _WHAT_AN_ACCOUNT_IS)
            known = _repos(api, account)
            is_forgejo = _is_forgejo(api)
            repos = sorted(_name_in_root(repo) for repo in known)
            notes = [*_NOTES, *_pull_request_notes(api, known)]
            obstacles = []
            if owner["id"] == caller["id"]:
                obstacles.append(
                    f"gclane reaches Gitea as {account}. To purge it, connect with another admin's token."
                )
            is_user = not _is_organisation(api, account)
            obstacles += _deletion_obstacles(
                api, account, owner["id"], is_user=is_user, is_forgejo=is_forgejo
            )
        if repos and not any(os.path.isdir(os.path.join(self.root, repo)) for repo in repos):
            obstacles.append(
                f"None of {account}'s repositories is below {self.root}, so this may be another Gitea. "
                "Check the root and GCLANE_GITEA_URL."
            )
        obstacles += self._dependents([os.path.realpath(folder)], check)
        what = "user, who can then no longer sign in" if is_user else "organisation, with its teams"
        notes.insert(0, Note("account", f"The account itself goes too: Gitea deletes the {what}."))
        if is_user:
            notes.append(_FORGEJO_USER_NOTE if is_forgejo else _USER_NOTE)
        adopted = {*repos, *(repo.removesuffix(".git") + ".wiki.git" for repo in repos)}
        on_disk = readable_repositories(self.root, account)
        if unadopted := [repo.name for repo in on_disk if repo.name not in adopted]:
            message = f"These go too, though Gitea has not adopted them: {some_of(unadopted)}."
            notes.append(Note("unadopted", message))
        files = other_files(account, folder, adopted)
        return Contents(
            os.path.realpath(folder),
            repos=tuple(repos),
            obstacles=tuple(obstacles),
            notes=tuple(notes),
            files=files,
        )

    def plan_lockout(self, account: str, earlier: Changes | None) -> Changes:
        with self._api() as api:
            owner = api.call("GET", f"/users/{account}")
            barring = not owner["prohibit_login"] and not _is_organisation(api, account)
            # A mirror takes no pushes, and cannot be archived.
            archiving = {repo["id"] for repo in _repos(api, account) if not repo["archived"] | repo["mirror"]}
        earlier = earlier or {"barred": False, "archived": []}
        return {
            "id": owner["id"],
            "barred": barring or earlier["barred"],
            "archived": sorted(archiving.union(earlier["archived"])),
        }

    def lock_out(self, lockout: Lockout) -> None:
        self._set_locked(lockout.changes, True)

    def put_back(self, lockout: Lockout) -> None:
        self._set_locked(lockout.changes, False)

    def remove(
        self, lockout: Lockout, contents: Contents, job: Supervisor, deleting: Callable[[bool], None]
    ) -> int:
        account = lockout.account
        removed = calls = 0

        def delete(path: str) -> None:
            nonlocal calls
            job.check()
            calls += 1
            if calls == 1:
                deleting(True)
            try:
                api.call("DELETE", path)
            except NoEffect:
                if calls == 1:
                    deleting(False)
                raise

        with self._api(job.check) as api:
            if _owner(api, account, lockout) is None:
                if lockout.deleting:
                    return 0
                raise no_such_account(account, "It was renamed or deleted during the purge.")
            for _ in range(ROUNDS):
                if not (repos := _repos(api, account)):
                    break
                lockout.require_previewed(map(_name_in_root, repos))
                total = removed + len(repos)
                for repo in repos:
                    job.progress("delete", removed, total)
                    delete(f"/repos/{account}/{repo['name']}")
                    removed += 1
            else:
                raise Conflict(f"Somebody keeps making repositories in {account}. Stop them first.")
            job.progress("delete-account", removed, removed)
            _delete_account(api, account, delete)
        return removed

    def what_is_left(self, lockout: Lockout) -> str:
        """A sentence on the repositories that are left.

        It reads the disk, since the likeliest reason to ask is that Gitea has stopped answering.
        """
        found = readable_repositories(self.root, lockout.account)
        repos = [repo.name for repo in found if not repo.name.endswith(".wiki.git")]
        left = plural(len(repos), "repository") + (f" ({some_of(repos)})" if repos else "")
        return f"{lockout.account} stays locked out in Gitea, with {left} left."

    def _api(self, check: Callable[[], None] = lambda: None) -> GiteaApi:
        return GiteaApi(self._url, self._token_file, check)

    def _set_locked(self, changes: Changes, locked: bool) -> None:
        """Bar the user's sign-in and archive the repositories, or undo both.

        It goes by id, so that what was renamed or transferred meanwhile is put back too.
        """
        with self._api() as api:
            if not isinstance(api.call("GET", "/user"), dict):  # below, a 404 must mean what Gitea means
                raise Unavailable(f"{api.url} does not answer as Gitea does. Check GCLANE_GITEA_URL.")
            if changes["barred"]:
                _set_barred(api, changes["id"], locked)
            # Archiving is what stops collaborators and deploy keys.
            for number in changes["archived"]:
                repo = api.call("GET", f"/repositories/{number}", optional=True)
                if repo and repo["archived"] != locked:
                    api.call("PATCH", f"/repos/{repo['full_name']}", archived=locked)


def _require_admin(api: GiteaApi) -> Any:
    """The user whose token this is. Refuses one who is not an admin."""
    caller = api.call("GET", "/user")
    if not isinstance(caller, dict) or not caller.get("is_admin"):
        raise Refused("The token in GCLANE_GITEA_TOKEN_FILE is not a Gitea admin's. Make one that is.")
    return caller


def _deletion_obstacles(
    api: GiteaApi, account: str, account_id: int, *, is_user: bool, is_forgejo: bool
) -> list[str]:
    """Why the host would refuse to delete the account, or would delete an organisation with it."""
    obstacles = []
    if (is_forgejo or not is_user) and api.call("GET", f"/packages/{account}?limit=1", optional=True):
        obstacles.append(f"The host keeps this account while it has packages. Delete {account}'s.")
    if is_user and (owned := _solely_owned(api, account, account_id)):
        obstacles.append(
            f"{account} is the only owner of {some_of(owned)}, which Gitea would delete with the "
            "user. Add another owner, or purge the organisation first."
        )
    return obstacles


def _delete_account(api: GiteaApi, account: str, delete: Callable[[str], None]) -> None:
    """Delete the user or organisation itself, once its repositories are gone."""
    if _is_organisation(api, account):
        delete(f"/orgs/{account}")
        return
    # Gitea refuses this for a last owner, whose organisation `purge=true` would delete unasked.
    for organisation in api.pages(f"/users/{account}/orgs"):
        delete(f"/orgs/{organisation['username']}/members/{account}")
    # With `purge=true`, Forgejo also deletes the user's issues in other people's repositories.
    delete(f"/admin/users/{account}" + ("" if _is_forgejo(api) else "?purge=true"))


def _set_barred(api: GiteaApi, user_id: int, barred: bool) -> None:
    """Forbid or allow a user's sign-in."""
    for user in api.call("GET", f"/users/search?uid={user_id}")["data"]:
        if user["id"] == user_id and user["prohibit_login"] != barred:
            # Gitea insists on these two, and an external sign-in breaks if they change.
            same = {"login_name": user["login_name"] or user["login"], "source_id": user["source_id"]}
            api.call("PATCH", f"/admin/users/{user['login']}", prohibit_login=barred, **same)


def _owner(api: GiteaApi, account: str, lockout: Lockout | None) -> Any:
    """The user or organisation of that name, unless it is a namesake of the one that was locked out."""
    owner = api.call("GET", f"/users/{account}", optional=True)
    if not owner or owner.get("login", "").lower() != account:  # /users/search is no user
        return None
    return None if lockout and owner["id"] != lockout.changes["id"] else owner


def _is_organisation(api: GiteaApi, account: str) -> bool:
    return api.call("GET", f"/orgs/{account}", optional=True) is not None


def _is_forgejo(api: GiteaApi) -> bool:
    return api.call("GET", "/../forgejo/v1/version", optional=True) is not None


def _name_in_root(repo: Any) -> str:
    return f"{repo['full_name'].lower()}.git"


def _pull_request_notes(api: GiteaApi, repos: list[Any]) -> Iterator[Note]:
    """The open pull requests that go with these repositories, and those elsewhere that Gitea then closes."""

    def open_in(repo: Any) -> list[Any]:
        # Where they are turned off, the counter stays and the list is gone.
        is_listed = repo["has_pull_requests"] and repo["open_pr_counter"]
        return api.pages(f"/repos/{repo['full_name']}/pulls") if is_listed else []

    def note(code: str, fate: str, pulls: list[Any]) -> Iterator[Note]:
        if names := [f"{pull['base']['repo']['full_name']}#{pull['number']}" for pull in pulls]:
            yield Note(code, f"{plural(len(names), 'open pull request')} will be {fate}: {some_of(names)}.")

    # A pull request leads from a repository to one that is related to it by a fork.
    own = {repo["id"] for repo in repos}
    related: dict[int, Any] = {}
    for repo in repos:
        for source in filter(None, (repo, repo.get("parent"))):
            forks = api.pages(f"/repos/{source['full_name']}/forks") if source["forks_count"] else []
            related |= {each["id"]: each for each in (source, *forks) if each["id"] not in own}
    yield from note("pulls-deleted", "deleted", [pull for repo in repos for pull in open_in(repo)])
    elsewhere = (pull for repo in related.values() for pull in open_in(repo))
    from_here = [pull for pull in elsewhere if pull["head"]["repo_id"] in own]
    yield from note("pulls-closed", "closed in other people's repositories", from_here)


def _repos(api: GiteaApi, account: str) -> list[Any]:
    return api.pages(f"/users/{account}/repos")


def _solely_owned(api: GiteaApi, account: str, user_id: int) -> list[str]:
    """The organisations whose only owner is this user."""
    return [
        organisation["username"]
        for organisation in api.pages(f"/users/{account}/orgs")
        for team in api.pages(f"/orgs/{organisation['username']}/teams")
        if team["permission"] == "owner"
        and [member["id"] for member in api.pages(f"/teams/{team['id']}/members")] == [user_id]
    ]
