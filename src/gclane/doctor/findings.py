"""What is wrong with a box, in a few findings however many repositories it has, each with its remedy."""

import os
import pwd
import shutil
import stat
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from gclane.doctor import autogc
from gclane.doctor.autogc import OFF, HomeOf, Pusher
from gclane.doctor.config_edits import Editor, Outcome
from gclane.git.owner import home_of
from gclane.git.program import find_git
from gclane.git.running import PUSHES_HIDDEN, SHARE_PROCESSES, pushes_are_hidden
from gclane.hosts.gitea.address import require_same_gitea
from gclane.hosts.gitea.advice import advice
from gclane.hosts.gitea.home import SAMPLE, gitea_of
from gclane.hosts.gitea.people import People
from gclane.maintenance.backup.attention import backup_alerts
from gclane.maintenance.backup.folder import FAILED_LAST
from gclane.maintenance.integrity.skeleton import broken_skeleton
from gclane.queue.boxlock import BoxLock
from gclane.repo.policy import SAFE_GRACE
from gclane.repo.record.health import read_health
from gclane.repo.record.losses import read_guard
from gclane.repo.root.borrowers import find_borrowers
from gclane.repo.root.names import Repo, name_of
from gclane.repo.root.walk import Borrower, RootWalk
from gclane.settings import Settings
from gclane.state import state_folder
from gclane.util.errors import Refused
from gclane.util.fs import is_within, listing
from gclane.util.text import plural
from gclane.util.units import show_duration, show_size
from gclane.util.watch import max_watches, mounts, why_unwatchable

# The parts of a repository that Git writes, and whose files are few enough to check one by one.
_WALKED = ("refs", "reftable", "logs", "info", "objects/info", "lfs")
_RUN_FIX = "gclane doctor --fix turns it off, and --undo takes that back."
_OFF_LINES = ", ".join(f"{key} = {value}" for key, value in OFF.items())
_IN_APP_INI = f"In the [git.config] section of app.ini, set {_OFF_LINES}. Then restart Gitea."


@dataclass(frozen=True)
class Finding:
    code: str
    message: str
    remedy: str
    subjects: tuple[str, ...] = ()  # all the repositories or files that it is about

    @classmethod
    def about(cls, subjects: Iterable[str], code: str, message: str, remedy: str) -> Iterator["Finding"]:
        """Yield one finding about these subjects, if there are any. The message's {} becomes their count."""
        if found := tuple(dict.fromkeys(map(_printable, subjects))):
            yield cls(code, message.replace("{}", plural(len(found), "repository"), 1), remedy, found)


class Doctor:
    """Checks the set-up of one root, and fixes what it can."""

    def __init__(self, settings: Settings, home_of: HomeOf = home_of) -> None:
        assert settings.root
        self._settings, self._root, self._home_of = settings, settings.root, home_of
        self._people: People | None = None
        if settings.sign_in == "gitea" and settings.gitea_url:
            self._people = People(settings.gitea_url, settings.gitea_token_file, settings.console_url)
        walk = RootWalk(self._root)
        self.repos = list(walk.repositories())
        self._errors = walk.unreadable
        # A Git folder, objects, objects/pack, refs, its heads and tags; and a seventh for nested names.
        self._watches_needed = 7 * len(self.repos)
        mounted = mounts()
        folders = (self._root, *(repo.git_dir for repo in self.repos))
        self._unwatchable = next(filter(None, (why_unwatchable(folder, mounted) for folder in folders)), None)

    def findings(self) -> list[Finding]:
        parts = (
            self._damage,
            self._missing_refs,
            self._git,
            self._lock,
            self._limits,
            self._watches,
            self._host,
            self._ownership,
            self._borrowers,
            self._backup,
        )
        return [finding for part in parts for finding in part()]

    def fix(self) -> Outcome:
        """Turn Git's own gc off, and set up signing in through Gitea if that is chosen.

        With no Git at all there is nothing to ask, and `findings` says so.
        """
        if not (git := shutil.which(self._settings.git)):
            return Outcome([], [])
        with self._editor() as editor:
            autogc.turn_off(
                replace(self._settings, git=os.path.abspath(git)), self.repos, editor, self._home_of
            )
        with suppress(Refused):  # a finding then says what to do
            if self._people:
                gitea = gitea_of(self._settings)
                require_same_gitea(self._settings.gitea_url or "", gitea.layout if gitea else None)
                self._people.set_up_application()
        return editor.outcome

    def undo(self) -> Outcome:
        """Take back the changes that `fix` made to Git configs."""
        with self._editor() as editor:
            editor.undo()
        return editor.outcome

    def _editor(self) -> Editor:
        git = os.path.abspath(shutil.which(self._settings.git) or self._settings.git)
        return Editor(git, state_folder(self._settings.state, self._root))

    def _damage(self) -> Iterator[Finding]:
        damaged = []
        for repo in self.repos:
            with suppress(OSError):  # reported as unreadable
                known = read_health(repo.git_dir).damage or tuple(broken_skeleton(repo.git_dir))
                damaged += [f"{repo.name} ({damage.message.rstrip('.')})" for damage in known[:1]]
        remedy = "Keep your older backups. gclane check REPO has the details; then run gclane repair REPO."
        yield from Finding.about(damaged, "damaged", "Damage is known in {}.", remedy)

    def _missing_refs(self) -> Iterator[Finding]:
        yield from Finding.about(
            (repo.name for repo in self.repos if read_guard(repo.git_dir).since),
            "refs-missing",
            "The main history has no ref, or refs were lost to damage, in {}. Nothing expires there.",
            "gclane lost REPO lists what can be restored. If they are gone on purpose, add --accept.",
        )

    def _git(self) -> Iterator[Finding]:
        """Findings on the Git program, and on its own gc."""
        try:
            find_git(self._settings.git)
        except Refused as refusal:
            yield _refused("git", refusal)
        if git := shutil.which(self._settings.git):  # an old one can still read a config
            policy = replace(self._settings, git=os.path.abspath(git))
            yield from _auto_gc(autogc.examine(policy, self.repos, self._home_of))

    def _host(self) -> Iterator[Finding]:
        """Findings on Gitea's settings, on ours for reaching it, and on seeing its pushes."""
        with suppress(OSError):  # reported as unreadable
            for code, message, remedy in advice(
                self._settings, self._people, purge=self._settings.forge == "gitea"
            ):
                yield Finding(code, _printable(message), remedy)
        if any(pushes_are_hidden(repo.git_dir) for repo in self.repos[:SAMPLE]):
            yield Finding(
                "pushes-hidden", f"{PUSHES_HIDDEN} Nothing expires, and nothing is erased.", SHARE_PROCESSES
            )

    def _backup(self) -> Iterator[Finding]:
        for alert in backup_alerts(self._settings):
            cause, _, remedy = alert.message.partition(". ")
            yield Finding(alert.code, cause + ".", remedy)
        if self._settings.backup_dir and os.path.exists(f"{self._settings.backup_dir}/{FAILED_LAST}"):
            yield Finding("backup-failed", "The last backup or its upload failed.", "Run gclane backup.")

    def _lock(self) -> Iterator[Finding]:
        try:
            BoxLock(self._settings.lock).check()
        except Refused as refusal:
            yield _refused("lock", refusal)

    def _limits(self) -> Iterator[Finding]:
        """Findings on a grace that is too short, and on disks with less room than min_free."""
        settings = self._settings
        if settings.grace < SAFE_GRACE:
            yield Finding(
                "grace",
                f"The grace is {show_duration(settings.grace)}, so a gc can break a push in flight.",
                "Set grace to 1h or more. The default is 14d.",
            )
        disks: dict[int, str] = {}
        for folder in (self._root, *(repo.git_dir for repo in self.repos)):
            with suppress(OSError):
                disks.setdefault(os.stat(folder).st_dev, folder)
        for folder in disks.values():
            if (free := shutil.disk_usage(folder).free) < settings.min_free:
                yield Finding(
                    "space",
                    f"The disk of {_printable(folder)} has {show_size(free)} free, which is less than "
                    f"min_free ({show_size(settings.min_free)}). A repack that does not fit is skipped.",
                    "Free some space. gclane space lists the ways.",
                )

    def _watches(self) -> Iterator[Finding]:
        if self._unwatchable is None and self._watches_needed > (limit := max_watches()):
            yield Finding(
                "watches",
                f"Watching this root takes about {self._watches_needed:,} inotify watches, and the limit is "
                f"{limit:,}. A server scans it instead, which is slower and costs more.",
                f"Set fs.inotify.max_user_watches = {2 * self._watches_needed} in /etc/sysctl.d, run sysctl "
                "--system, and restart gclane.",
            )

    def method(self, *, is_serving: bool) -> str:
        """A sentence on whether a server looks after this root, and how it learns of changes."""
        too_few = "there are too few inotify watches" if self._watches_needed > max_watches() else None
        why = self._unwatchable or too_few
        if is_serving and why:
            return f"A server scans this root, since {why}."
        if is_serving:
            return "A server watches this root with inotify."
        how = f"scan it, since {why}" if why else "watch it with inotify"
        return f"No gclane server runs for this root under your user. If one did, it would {how}."

    def _ownership(self) -> Iterator[Finding]:
        """Findings on files with the wrong owner, and on folders that cannot be written or read."""
        strays, read_only, errors = [], [], list(self._errors)
        for repo in self.repos:
            try:
                if stray := _wrong_owner(repo):
                    strays.append(f"{repo.name} ({stray})")
                if not os.access(repo.git_dir + "/objects", os.W_OK, effective_ids=True):
                    read_only.append(repo.name)
            except FileNotFoundError:  # a push or a gc is at work there
                continue
            except OSError as error:
                errors.append(error)
        yield from Finding.about(
            strays,
            "ownership",
            "Files have the wrong owner in {}, which can stop pushes and gcs.",
            "Give each to the user that the host runs as: chown -R USER: REPOSITORY",
        )
        as_owner = "Run gclane as the user who owns the repositories, or as root."
        yield from Finding.about(read_only, "read-only", "This user cannot write to {}.", as_owner)
        yield from Finding.about(
            (f"{error.filename} ({error.strerror})" for error in errors),
            "unreadable",
            "Some folders cannot be read. While a borrower could be in them, no gc deletes an object.",
            as_owner,
        )

    def _borrowers(self) -> Iterator[Finding]:
        """Findings on lenders that are unknown or outside the root."""
        root = self._root
        search = find_borrowers(root, self._settings.lenders)  # what it cannot read is reported as unreadable

        def described(found: Iterable[Borrower]) -> list[str]:
            lenders = {borrower.removeprefix(root + "/").removesuffix("/.git"): to for borrower, to in found}
            return [f"{name_of(borrower)} (from {lender})" for borrower, lender in sorted(lenders.items())]

        yield from Finding.about(
            described(search.dangling),
            "dangling-alternates",
            "The alternates of {} lead nowhere. The lender is unknown, so no gc deletes an object.",
            "In objects/info/alternates of each, write the lender's present path, or remove the line.",
        )
        yield from Finding.about(
            described(search.moved),
            "moved-lender",
            "The lender of {} is no longer at that path. If objects went with it, no gc deletes an object.",
            "Run gclane check REPO for each, and gclane repair REPO if that finds damage.",
        )
        yield from Finding.about(
            search.unmatched,
            "lenders",
            "Entries of the lenders setting match nothing. Until they do, no gc deletes an object.",
            "Give each as a name below the root, such as alice/app.git, or remove it.",
        )
        outside = (each for each in search.objects if not is_within(each.lender, root))
        yield from Finding.about(
            described(each for each in outside if is_within(each.path, root) and each not in search.dangling),
            "outside-lender",
            "Objects are borrowed from outside the root by {}. A gc of the lender can delete them.",
            "Move the lender into the root, or run gclane detach REPO for each.",
        )


def _auto_gc(pushers: Sequence[Pusher]) -> Iterator[Finding]:
    """Findings on where Git's own gc is on, will be on, or may be on."""
    yield from _auto_gc_now(pushers)
    yield from _auto_gc_later(pushers)
    yield from Finding.about(
        (what for pusher in pushers for what in pusher.unreadable),
        "config",
        "Some Git configs cannot be read, so Git's own gc may be on.",
        "Repair them, or run gclane doctor as their owner.",
    )


def _auto_gc_now(pushers: Sequence[Pusher]) -> Iterator[Finding]:
    """Findings on the repositories in which Git's own gc is on."""
    on = {repo.name: scopes for pusher in pushers for repo, scopes in pusher.repos.items()}
    own = {name for name, scopes in on.items() if {"local", "worktree"} & {*scopes.values()}}
    message = "Git's own gc is on in {}, so a push can start a gc outside the queue."
    # --fix writes into Gitea's own config or not at all, and app.ini wins over that.
    needs_app_ini = any(each.gitea and (each.overruled or not each.gitconfig) for each in pushers)
    remedy = _IN_APP_INI if needs_app_ini else _RUN_FIX
    yield from Finding.about((name for name in on if name not in own), "auto-gc", message, remedy)
    yield from Finding.about(
        sorted(own), "auto-gc", "Git's own gc is turned on by the own config of {}.", _RUN_FIX
    )


def _auto_gc_later(pushers: Sequence[Pusher]) -> Iterator[Finding]:
    """Findings on what turns Git's own gc on in new repositories, or at Gitea's next start."""
    later, homeless = [], []
    for pusher in pushers:
        if pusher.gitea and pusher.overruled:
            keys = " and ".join(pusher.overruled)
            app_ini = _printable(pusher.gitea.app_ini or "app.ini")
            yield Finding("gitea", f"Gitea turns {keys} on at every start, as {app_ini} says.", _IN_APP_INI)
        elif pusher.by_default and pusher.gitconfig:
            later.append(pusher.gitconfig)
        elif pusher.by_default and pusher.gitea:
            yield Finding(
                "gitea",
                "This root is Gitea's, but its own Git config (data/home/.gitconfig) was not found.",
                _IN_APP_INI,
            )
        elif pusher.by_default:
            homeless.append(_user_name(pusher.owner.uid))
    message = "Git's own gc will be on in repositories that are made later"
    yield from Finding.about(
        later, "auto-gc-later", f"{message}, because the Git settings named below leave it on.", _RUN_FIX
    )
    yield from Finding.about(
        homeless,
        "auto-gc-later",
        f"{message} by these users, who have no global Git config to write.",
        f"Give each a home folder, or set {_OFF_LINES} in the system-wide config yourself.",
    )


def _wrong_owner(repo: Repo) -> str | None:
    """Describe the first file in a repository that has the wrong owner. None if none is found.

    Loose objects are too many to check; a stranger's push leaves a ref too.
    """
    top = os.stat(repo.git_dir)
    if top.st_uid == 0 and os.stat(repo.git_dir.removesuffix("/.git") + "/..").st_uid != 0:
        return "it is root's, in a folder that is not"
    pending = [""]
    while pending:
        below = pending.pop()
        for name, entry in listing(f"{repo.git_dir}/{below}").items():
            path = below + name
            status = entry.stat(follow_symlinks=False)
            is_folder = stat.S_ISDIR(status.st_mode)
            shared = (
                top.st_mode & stat.S_IWGRP and status.st_gid == top.st_gid and status.st_mode & stat.S_IRGRP
            )
            linked = not is_folder and status.st_nlink > 1  # a fork's pack stays its parent's
            # An admin's hooks are rightly out of the owner's reach.
            if status.st_uid != top.st_uid and not (
                shared or linked or entry.is_symlink() or path == "hooks"
            ):
                return f"{path} is {_user_name(status.st_uid)}'s"
            if is_folder and (path in ("objects", "objects/pack") or path.startswith(_WALKED)):
                pending.append(path + "/")
    return None


def _refused(code: str, refusal: Refused) -> Finding:
    return Finding(code, _printable(refusal.cause), refusal.remedy)


def _user_name(uid: int) -> str:
    with suppress(KeyError):
        return pwd.getpwuid(uid).pw_name
    return f"user {uid}"


def _printable(path: str) -> str:
    """A path with each byte that is not UTF-8 escaped, since JSON cannot carry one."""
    return os.fsencode(path).decode(errors="backslashreplace")
