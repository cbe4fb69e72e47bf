import random

import pytest

from gclane.git import queries
from gclane.git.command import Git
from gclane.git.process import Launcher
from tests.support.repos import GIT, git, make_repo, try_git


@pytest.mark.parametrize("seed", range(4))
def test_fast_forwards_are_those_that_merge_base_finds(home, monkeypatch, seed):
    monkeypatch.setattr(queries, "MOVES_AT_ONCE", 25)
    chance, repo, stream = random.Random(seed), make_repo(home / "app.git", commits=0), ""
    for number in range(1, 41):
        parents = chance.sample(
            range(max(1, number - 6), number), min(number - 1, chance.choice([0, *[1, 1, 2] * 4]))
        )
        stream += f"commit refs/heads/b{number}\nmark :{number}\n"
        stream += f"committer T <t@example.invalid> {chance.randrange(10**9)} +0000\ndata 0\n"
        stream += "".join(
            f"{word} :{parent}\n" for word, parent in zip(("from", "merge"), parents, strict=False)
        )
    git(repo, "fast-import", "--quiet", stdin=stream.encode())
    ids = [*git(repo, "rev-list", "--all").split(), "1" * 40]
    moves = {(chance.choice(ids), chance.choice(ids)) for _ in range(80)}
    expected = {
        move
        for move in moves
        if move[0] == move[1] or try_git(repo, "merge-base", "--is-ancestor", *move).returncode == 0
    }
    assert 3 < len(expected) < len(moves)
    assert queries.fast_forwards(Git(GIT, Launcher(str(repo))), moves) == expected
