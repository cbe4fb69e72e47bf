"""Writing saved files and repositories to a disk. Nothing that exists is replaced."""

import grp
import os
import pwd
import stat
from contextlib import suppress
from pathlib import Path

from gclane.git.command import Git
from gclane.git.failures import failure
from gclane.git.formats.ids import as_lines
from gclane.git.formats.pointer import is_lfs_id
from gclane.git.formats.refs import format_refs
from gclane.git.process import Launcher
from gclane.maintenance.backup.family import PARTIAL, Family, is_whole, write_pack
from gclane.maintenance.backup.folder import BackupFolder, damaged_backup
from gclane.maintenance.backup.snapshots import Saved, Snapshot, State, read_state
from gclane.maintenance.backup.trees import FILE, FOLDER, LINK, Entry, read_tree
from gclane.maintenance.backup.turns import Turns
from gclane.repo.lfs.store import Store
from gclane.repo.policy import GcPolicy
from gclane.repo.root.names import TRASH_PREFIX, name_of
from gclane.util.errors import ErrorCode, JobFailure
from gclane.util.fs import is_within, remove, status_of

# No walk of the root enters it, so that nobody sees a repository that is half there.
STAGING = TRASH_PREFIX + "restoring"
# Git's exit status for an option that it does not know.
USAGE_STATUS = 129


class Placer:
    """Writes from one snapshot, with its owners and modes."""

    def __init__(self, folder: BackupFolder, snapshot: Snapshot, policy: GcPolicy, job: Turns) -> None:
        self._folder, self._policy, self._job = folder, policy, job
        self._uids, self._gids = dict[int, int](), dict[int, int]()
        for id, name in snapshot.users.items():
            with suppress(KeyError, ValueError):
                self._uids[int(id)] = pwd.getpwnam(name).pw_uid
        for id, name in snapshot.groups.items():
            with suppress(KeyError, ValueError):
                self._gids[int(id)] = grp.getgrnam(name).gr_gid

    def place(self, entry: Entry, path: str) -> None:
        """Make a file, a folder or a link, whole or not at all, unless the path exists."""
        self._job.check()
        if os.path.lexists(path):
            return
        if entry.kind == FILE:
            remove(draft := f"{os.path.dirname(path)}/{STAGING}-file")
            try:
                with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
                    file.writelines(self._folder.content(entry.content))
                self.hand_over(entry, draft)
                os.utime(draft, ns=(entry.mtime, entry.mtime))
                os.rename(draft, path)
            finally:
                remove(draft)
            return
        if entry.kind == FOLDER:
            os.mkdir(path, 0o700)
        else:
            os.symlink(entry.content, path)
        self.hand_over(entry, path)

    def repository(self, row: Saved, folder: str) -> list[str]:
        """Make a repository at or in a folder, all at once. Returns a sentence for each file it lacks."""
        state = read_state(self._folder, row.refs)
        if (git_dir := git_dir_of(state, folder)) != folder and os.path.islink(folder):
            raise JobFailure(ErrorCode.CRASHED, "A link is in its place.")
        os.makedirs(os.path.dirname(git_dir), exist_ok=True)
        with self._job.turn():
            remove(staging := f"{os.path.dirname(git_dir)}/{STAGING}")
            os.mkdir(staging, 0o700)
            try:
                lacking = self._fill(row, state, staging)
                os.rename(staging, git_dir)
            finally:
                remove(staging)
        return lacking

    def giteas_lfs_files(self, row: Saved, git_dir: str) -> None:
        """Put the files that Gitea listed for a repository into its own store, for use away from Gitea."""
        top, store = next(entries := read_tree(self._folder, row.files)), Store.of(git_dir)
        if any(entry.kind == LINK and is_within(entry.path, "lfs") for entry in entries):
            raise damaged_backup("its LFS store has a link, which could lead anywhere")
        for id in filter(is_lfs_id, read_state(self._folder, row.refs).lfs):
            if status := status_of(self._folder.file(id)):
                for folder in reversed(Path(store.path(id)).parents[:4]):
                    self.place(top, str(folder))
                file = top._replace(kind=FILE, mode=top.mode & 0o666, content=id, mtime=status.st_mtime_ns)
                self.place(file, store.path(id))

    def _fill(self, row: Saved, state: State, git_dir: str) -> list[str]:
        """Git runs before the saved config and hooks are there, and before the folder is anybody else's."""
        family = Family(self._folder, row.family)
        launcher = Launcher.for_job(git_dir, self._job)
        git = Git(self._policy.git, launcher, self._policy.memory).urgent()
        options = ["--ref-format=reftable"] if "reftable" in state.layout else []
        made = git.attempt(
            "init", "-q", "--bare", "--template=", f"--object-format={family.algorithm}", *options
        )
        if made.status == USAGE_STATUS:
            raise JobFailure(ErrorCode.CRASHED, "This Git cannot make a reftable.", "That takes Git 2.45.")
        if made.status:
            raise failure("git init", made)
        if state.tips:
            self._write_objects(family, state, git)
        _write_refs(git, state)
        top, *entries = read_tree(self._folder, row.files)
        if any(entry.path == "info/refs" for entry in entries):
            git("update-server-info")
        if "work-tree" in state.layout:
            git.attempt("read-tree", "HEAD")
        self._hand_over_all(top, git_dir)
        lacking = []
        for entry in entries:
            if entry.path == "config":
                remove(git_dir + "/config")
            try:
                self.place(entry, f"{git_dir}/{entry.path}")
            except JobFailure as error:
                if error.code is not ErrorCode.DAMAGED or entry.path == "config":
                    raise
                lacking.append(f"{name_of(entry.path)} was not restored. {error.cause}")
        self.hand_over(top, git_dir)
        return lacking

    def _write_objects(self, family: Family, state: State, git: Git) -> None:
        """Copy what the tips lead to, and nothing of a fork's."""
        draft = git.git_dir + "/objects/pack/restored"
        options = ["--revs", *(["--missing=allow-any"] if PARTIAL in family.name else [])]
        try:
            with family.git(self._policy, self._job, state.shallow) as store:
                checksum = write_pack(store.urgent(), git, draft, as_lines(state.tips), *options)
        except JobFailure as error:
            if error.may_be_damage:
                raise damaged_backup(f"its objects cannot all be read ({error.cause.rstrip('.')})") from None
            raise
        stem = f"{git.git_dir}/objects/pack/pack-{checksum}"
        for suffix in (".pack", ".idx"):
            os.rename(draft + suffix, stem + suffix)
        if PARTIAL in family.name:
            Path(stem + ".promisor").touch()
        if state.shallow:
            Path(git.git_dir, "shallow").write_bytes(b"".join(as_lines(state.shallow)))
        # A walk of the backup trusts its indexes, and one of the copy only what was hashed.
        if not is_whole(family, git, state.tips):
            raise damaged_backup("its objects are not what their ids say")

    def _hand_over_all(self, top: Entry, git_dir: str) -> None:
        """Give what Git has made the owner of the Git folder, and modes that fit its own."""
        for folder, folders, files in os.walk(git_dir):
            for name in folders:
                self.hand_over(top, f"{folder}/{name}")
            for name in files:
                mode = top.mode & (0o444 if folder.endswith("/pack") else 0o666)
                self.hand_over(top._replace(kind=FILE, mode=mode), f"{folder}/{name}")

    def hand_over(self, entry: Entry, path: str) -> None:
        """Give a path the entry's owner and mode, but never the setuid bit."""
        uid, gid = self._uids.get(entry.uid, entry.uid), self._gids.get(entry.gid, entry.gid)
        with suppress(PermissionError):  # only root can give a file away
            os.chown(path, uid if os.geteuid() == 0 else -1, gid, follow_symlinks=False)
        if entry.kind == FOLDER:
            os.chmod(path, entry.mode & ~stat.S_ISUID | stat.S_IRWXU)
        elif entry.kind == FILE:
            os.chmod(path, entry.mode & 0o777)


def git_dir_of(state: State, folder: str) -> str:
    return folder + "/.git" if "work-tree" in state.layout else folder


def _write_refs(git: Git, state: State) -> None:
    refs = dict(state.refs)
    if "reftable" not in state.layout:  # a file for each would take minutes where there are many
        packed = {name: refs.pop(name) for name in sorted(refs, key=os.fsencode) if name != "HEAD"}
        Path(git.git_dir, "packed-refs").write_bytes(b"# pack-refs with: sorted \n" + format_refs(packed))
    if refs:
        commands = (os.fsencode(f"update {name}\0{id}\0\0") for name, id in refs.items())
        git("update-ref", "--no-deref", "--stdin", "-z", stdin=commands)
    for name, target in state.symbolic.items():
        git("symbolic-ref", name, target)
