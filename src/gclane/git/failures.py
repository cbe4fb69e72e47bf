"""Why a Git command failed, and what to do about it."""

import re

from gclane.git.process import Finished
from gclane.util.errors import ErrorCode, JobFailure

# Causes in the box, which pass. Git may go on to call an object corrupt, so all that it said is searched.
_TRANSIENT = (
    # Of a ref or a config that it cannot write, Git does not say why.
    (
        ErrorCode.NO_SPACE,
        r"No space left|Out of diskspace|quota exceeded|couldn't write '|failed to write new config",
        "Free some space and ask again.",
    ),
    (ErrorCode.CRASHED, r"Permission denied|Read-only", "Check who owns its files; gclane doctor tells."),
    (
        ErrorCode.CRASHED,
        r"[Oo]ut of memory|Cannot allocate|mmap failed|attempting to (allocate|mmap)|memory exhausted",
        "Lower the memory setting.",
    ),
    (
        ErrorCode.CRASHED,
        r"Too many open files|Resource temporarily unavailable|unable to create thread|[Cc]annot fork",
        "The box ran out of processes or open files; ask again later.",
    ),
    (ErrorCode.CRASHED, r"Input/output error|Stale file handle", "Check the disk and the kernel's log."),
)

# Other known causes that are no damage. Only Git's last complaints are searched for these.
_NO_DAMAGE = (
    (ErrorCode.CRASHED, r"unknown repository extension", "If a newer Git made it, set GCLANE_GIT to that."),
    (ErrorCode.BUSY, r"File exists|data is locked", "Another Git process holds a lock; ask again later."),
)
_EXIT_STATUS = "exit status"


class UnexplainedFailure(JobFailure):
    """Git failed for no reason that is known to lie elsewhere. Only a check can tell whether it is damage."""

    def __init__(self, cause: str, gits_words: str) -> None:
        super().__init__(ErrorCode.CRASHED, cause, "This job lost nothing. gclane check looks for damage.")
        self.gits_words = gits_words

    @property
    def may_be_damage(self) -> bool:
        return True

    @property
    def is_wordless(self) -> bool:
        return self.gits_words.startswith(_EXIT_STATUS)


def is_transient(finished: Finished) -> bool:
    """Whether a failure is the box's, such as a lack of memory, and so says nothing of the repository."""
    causes = (re.search(pattern, finished.stderr) for _, pattern, _ in _TRANSIENT)
    return finished.status != 0 and (finished.killed or any(causes))


def failure(command: str, finished: Finished) -> JobFailure:
    """The error for a command that has failed, with Git's last complaints."""
    if finished.killed:
        return JobFailure(
            ErrorCode.CRASHED,
            f"{command} was killed by signal {abs(finished.status) % 128}.",
            "If the kernel did it for lack of memory, lower the memory setting.",
        )
    complaints = re.findall(r"(?:fatal|error|warning|rm): ([^\r\n]+)", finished.stderr.replace("\n\t", " "))
    said = "; ".join(list(dict.fromkeys(complaints))[-3:]) or finished.stderr.strip()[-300:]
    said = said.rstrip(".") or f"{_EXIT_STATUS} {finished.status}"
    cause = f"{command} failed: {said}."
    for known_causes, text in ((_TRANSIENT, finished.stderr), (_NO_DAMAGE, said)):
        for code, pattern, remedy in known_causes:
            if re.search(pattern, text):
                return JobFailure(code, cause, remedy)
    return UnexplainedFailure(cause, said)
