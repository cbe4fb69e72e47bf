"""What a repository's own config says about how it may be maintained."""

from dataclasses import dataclass

from gclane.git.command import Git, is_on
from gclane.units import DAY

# Git reads a bare `90` as the year 1990. Whatever lies that far back means "never".
NEVER = 20 * 365 * DAY


@dataclass(frozen=True)
class Shape:
    id_length: int = 20
    precious: bool = False
    partial: bool = False
    own_grace: float = 0  # seconds
    keeps_everything: str | None = None  # the setting that forbids deleting
    bitmaps: bool = True
    commit_graph: bool = True


def read_shape(git: Git, now: float) -> Shape:
    config = git.read_config()
    own_grace, keeps_everything = 0.0, None
    if "gc.pruneexpire" in config:
        answer = git.attempt("config", "--type=expiry-date", "gc.pruneExpire", idle=False)
        own_grace = max(0, now - int(answer.stdout.read() or 0))
        if own_grace > NEVER:
            keeps_everything = f"gc.pruneExpire is {config['gc.pruneexpire']!r}"
    if "gc.recentobjectshook" in config:
        keeps_everything = "gc.recentObjectsHook is set, and gclane runs no program that a repository names"
    return Shape(
        id_length=32 if config.get("extensions.objectformat") == "sha256" else 20,
        precious=is_on(config, "extensions.preciousobjects", False),
        partial="extensions.partialclone" in config
        or any(key.startswith("remote.") and key.endswith(".promisor") for key in config),
        own_grace=own_grace,
        keeps_everything=keeps_everything,
        bitmaps=is_on(config, "repack.writebitmaps", is_on(config, "core.bare", True))
        and is_on(config, "core.multipackindex", True),
        commit_graph=is_on(config, "core.commitgraph", True) and is_on(config, "gc.writecommitgraph", True),
    )
