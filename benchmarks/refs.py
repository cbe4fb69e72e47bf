"""Very many refs: a look after thousands have moved, and listing and restoring those that were lost."""

from pathlib import Path

from benchmarks.figures import Figure
from benchmarks.histories import copy, generate
from benchmarks.rig import described, gclane, git, in_turns, median_ratio, scratch, timed


def pack_refs(repo: Path, refs: dict[str, str]) -> None:
    """As Git does it, by a new file."""
    lines = (f"{id} {name}\n" for name, id in sorted(refs.items()))
    (draft := repo / "draft").write_text("# pack-refs with: peeled fully-peeled sorted \n" + "".join(lines))
    draft.rename(repo / "packed-refs")


def moved(count: int, rounds: int) -> Figure:
    with scratch() as site:
        git(repo := generate(site.root / "alice/mirror.git", count + 1), "gc", "--quiet")
        history = git(repo, "rev-list", "main").split()

        def set_branches(ids: list[str]) -> None:
            pack_refs(
                repo, {"refs/heads/main": history[0]} | {f"refs/heads/b{at}": id for at, id in enumerate(ids)}
            )

        set_branches(history[1:]), gclane(site, "gc")
        record = copy(repo / "gclane", site.home / "record")

        def look(ids: list[str]) -> float:
            copy(record, repo / "gclane"), set_branches(ids)
            return timed(gclane, site, "lost", "alice/mirror")

        # Each moves to where another was, which is the hardest case for telling a fast-forward.
        pairs = in_turns(rounds, lambda: look(history[:-1]), lambda: look(history[1:]))
    work = f"A look after {count:,} refs moved, the whole of gclane lost"
    return Figure(work, "after none did", median_ratio(pairs), "x", 1.5, 1.1, described(pairs))


def lost(count: int) -> list[Figure]:
    with scratch() as site:
        git(repo := generate(site.root / "alice/mirror.git", 2000), "gc", "--quiet")
        history = git(repo, "rev-list", "main").split()
        main = {"refs/heads/main": history[0]}
        pack_refs(repo, main | {f"refs/tags/v{number}": history[number % 2000] for number in range(count)})
        gclane(site, "gc"), pack_refs(repo, main), gclane(site, "gc")
        listing = timed(gclane, site, "lost", "alice/mirror", "--limit", "0")
        restoring = timed(gclane, site, "restore", "alice/mirror", "--event", "1")
        if (back := len(git(repo, "for-each-ref").splitlines())) != count + 1:
            raise RuntimeError(f"It has {back:,} refs after the restore.")
    return [
        Figure(f"Listing {count:,} lost refs", "", listing, "s", None, None, "the whole command"),
        Figure("Restoring them", "", restoring, "s", None, None, "the whole command"),
    ]


def run(quick: bool = False) -> list[Figure]:
    return [moved(100, 1), *lost(300)] if quick else [moved(3000, 7), *lost(200_000)]
