"""The pattern after --path."""

import re
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cached_property
from itertools import product

from gclane.util.errors import Refused

# Each doubles the globs that a pattern stands for.
MOST_ANY_FOLDERS = 4


@dataclass(frozen=True)
class PathPattern:
    """A file or a folder, from the top of a repository. `*` also matches slashes, and `*/` no folder too."""

    text: str

    @classmethod
    def parse(cls, typed: str) -> "PathPattern":
        """Raises `Refused` for one that would match everything, or nothing that Git can hold."""
        parts = [part for part in typed.split("/") if part not in ("", ".")]
        if ".." in parts or not "".join(parts).strip("*? "):
            remedy = "Give it from the top of the repository, such as .env, config/keys or '*.pem'."
            raise Refused(f"{typed[:200]!r} is not the path of a file.", remedy)
        if sum(not part.strip("*") for part in parts) > MOST_ANY_FOLDERS:
            raise Refused(f"{typed[:200]!r} has too many folders that are *.", "One matches at any depth.")
        return cls("/".join(parts))

    @cached_property
    def start(self) -> str:
        """What comes before its first wildcard."""
        return re.split(r"[*?]", self.text)[0]

    @property
    def is_plain(self) -> bool:
        return self.start == self.text

    @cached_property
    def globs(self) -> list[str]:
        """The globs that it stands for: with and without each folder that is only stars."""
        *folders, name = self.text.replace("[", "[[]").split("/")  # brackets are common in real names
        choices = ((f"{each}/",) if each.strip("*") else (f"{each}/", "") for each in folders)
        return list(dict.fromkeys("".join(chosen) + name for chosen in product(*choices)))

    def matches(self, path: str) -> bool:
        if self.is_plain:
            return path == self.text or path.startswith(self.text + "/")
        return any(fnmatchcase(path, glob) or fnmatchcase(path, glob + "/*") for glob in self.globs)

    def may_match_in(self, folder: str) -> bool:
        """For a folder's path that ends in a slash."""
        return folder.startswith(self.start) or self.start.startswith(folder)
