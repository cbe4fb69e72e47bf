"""Conditions that more than one table's statements share."""

from collections.abc import Collection


def subject_among(subjects: Collection[str] | None) -> tuple[str, dict[str, str]]:
    """SQL for whether a row's subject is one of these, and its parameters. None allows every subject."""
    if subjects is None:
        return "1 = 1", {}
    names = {f"subject_{at}": subject for at, subject in enumerate(subjects)}
    if not names:
        return "1 = 0", {}
    return f"subject IN (:{', :'.join(names)})", names
