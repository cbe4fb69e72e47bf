"""Text for people: counts, lists, and what a user wrote made safe to show."""

# Enough to act on, in a message that still fits a job's error.
NAMES_SHOWN = 10


def plural(count: int, noun: str) -> str:
    """A count with its noun, such as "1 pack" or "2 repositories"."""
    if count == 1:
        return f"1 {noun}"
    if noun.endswith(("ry", "ly")):
        return f"{count:,} {noun[:-1]}ies"
    return f"{count:,} {noun}es" if noun.endswith("ch") else f"{count:,} {noun}s"


def ordinal(number: int) -> str:
    suffix = "th" if number % 100 in (11, 12, 13) else {1: "st", 2: "nd", 3: "rd"}.get(number % 10, "th")
    return f"{number:,}{suffix}"


def printable(text: str) -> str:
    """Spell out control characters, so that a name cannot steer a terminal or forge a log line."""
    return (
        text
        if text.isprintable()
        else "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)
    )


def some_of(names: list[str]) -> str:
    """The first few names, and how many more there are."""
    more = len(names) - NAMES_SHOWN
    return ", ".join(names[:NAMES_SHOWN]) + (f" and {more:,} more" if more > 0 else "")
