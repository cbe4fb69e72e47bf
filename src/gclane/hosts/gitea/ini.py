"""Gitea's app.ini, read by the rules of its own parser, go-ini.

This is not configparser, which differs on keys before the first section, on quotes and on comments.
"""

import re
from collections.abc import Iterator

_TRUE = ("1", "t", "T", "true", "TRUE", "True", "YES", "yes", "Yes", "y", "ON", "on", "On")
_KEY = re.compile(r"""(?:\"\"\"(.*?)\"\"\"|"(.*?)"|`(.*?)`|([^=:]*))[^=:]*[=:](.*)""", re.DOTALL)
_REFERENCE = re.compile(r"%\(([^)]+)\)s")
# As go-ini, so that a value which names itself ends.
_MOST_REFERENCES = 99


class AppIni:
    """The values of an app.ini. Sections and keys match in their exact case only, as in Gitea."""

    def __init__(self, text: str = "") -> None:
        """Raises `ValueError` for a text that Gitea would not start with."""
        self.sections: dict[str, dict[str, str]] = {"DEFAULT": {}}
        section = self.sections["DEFAULT"]
        lines = enumerate(text.removeprefix("\ufeff").split("\n"), start=1)
        for number, line in lines:
            line = line.lstrip()
            if not line or line.startswith(("#", ";")):
                continue
            if line.startswith("[") and "]" in line:
                section = self.sections.setdefault(line[1 : line.rindex("]")], {})
            elif "\0" not in line and not line.startswith("[") and (pair := _KEY.match(line)):
                key = next(part for part in pair.groups() if part is not None).strip()
                section[key] = _value(pair[5].lstrip(), number, lines)
            else:
                raise ValueError(f"line {number} is neither a [section] nor KEY = value in UTF-8")

    def get(self, section: str, key: str, default: str = "") -> str:
        """A value, or the default if it is empty. A section such as cron.gc_lfs inherits from cron."""
        value = self._written(section, key) or ""
        for _ in range(_MOST_REFERENCES):
            if not (reference := _REFERENCE.search(value)):
                break
            named = None if reference[1] == key else self._written(section, reference[1])
            if named is None and (named := self._written("DEFAULT", reference[1])) is None:
                break
            value = value.replace(reference[0], named)[:4096]  # PATH_MAX, so that it cannot swell
        return value or default

    def switch(self, section: str, key: str) -> bool | None:
        """Whether a key is turned on. None if it is not set."""
        return value in _TRUE if (value := self.get(section, key)) else None

    def _written(self, section: str, key: str) -> str | None:
        while section and key not in self.sections.get(section, ()):
            section = section.rpartition(".")[0]
        return self.sections[section][key] if section else None


def _value(text: str, number: int, lines: Iterator[tuple[int, str]]) -> str:
    """What follows a key's equals sign. In backticks or triple quotes it may go on over more `lines`."""
    for quote in ('"""', "`"):
        if text.startswith(quote):
            parts = [text.removeprefix(quote)]
            while quote not in parts[-1]:
                if (following := next(lines, None)) is None:
                    raise ValueError(f"the quote in line {number} is never closed")
                parts.append(following[1])
            return "\n".join(parts).rpartition(quote)[0]
    text = re.split("[#;]", text)[0].strip()  # also inside plain quotes
    return text[1:-1] if re.fullmatch(r"""'[^']*'|"[^"]*\"""", text) else text
