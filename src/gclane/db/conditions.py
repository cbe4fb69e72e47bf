"""Conditions that more than one table's statements share."""

from collections.abc import Collection


def subject_among(subjects: Collection[str] | None) -> tuple[str, dict[str, str]]:
    """SQL and its parameters. None allows every subject."""
    names = {f"subject_{at}": subject for at, subject in enumerate(subjects or ())}
    return "1 = 1" if subjects is None else f"subject IN (:{', :'.join(names)})" if names else "1 = 0", names
