"""The pattern after --path. It means what a pathspec of git log does."""

import re
from dataclasses import dataclass
from fnmatch import fnmatchcase

from gclane.util.errors import Refused


@dataclass(frozen=True)
class PathPattern:
    """A file or a folder, from the top of a repository. `*` also matches slashes."""

    text: str

    @classmethod
    def parse(cls, typed: str) -> "PathPattern":
        """Raises `Refused` for one that would match everything, or nothing that Git can hold."""
        parts = [part for part in typed.split("/") if part not in ("", ".")]
        if ".." in parts or not "".join(parts).strip("*? "):
            remedy = "Give it from the top of the repository, such as .env, config/keys or '*.pem'."
            raise Refused(f"{typed[:200]!r} is not the path of a file.", remedy)
        return cls("/".join(parts))

    @property
    def start(self) -> str:
        """What comes before its first wildcard."""
        return re.split(r"[*?[]", self.text)[0]

    def matches(self, path: str) -> bool:
        return path == self.text or path.startswith(self.text + "/") or fnmatchcase(path, self.text)

    def may_match_in(self, folder: str) -> bool:
        """For a folder's path that ends in a slash."""
        return folder.startswith(self.start) or self.start.startswith(folder)
