"""Taking a borrower's alternates away in a manner that a kill cannot make final."""

import os

from gclane.repo.record.files import RECORD, folder
from gclane.util.fs import remove, sync_folder

_ALTERNATES = "objects/info/alternates"


def suspend_alternates(git_dir: str) -> None:
    """Move the alternates file into the record, from where `resume_alternates` can put it back."""
    os.rename(f"{git_dir}/{_ALTERNATES}", folder(git_dir) + "/alternates")
    sync_folder(f"{git_dir}/{RECORD}")


def drop_suspended_alternates(git_dir: str) -> None:
    remove(f"{git_dir}/{RECORD}/alternates")


def resume_alternates(git_dir: str) -> None:
    """Put back the alternates of a detach that did not finish, if there was one."""
    if os.path.isfile(saved := f"{git_dir}/{RECORD}/alternates"):
        os.rename(saved, f"{git_dir}/{_ALTERNATES}")
