"""Which of some tips still have all of their history."""

import math
from collections.abc import Iterable, Mapping, Set

from gclane.git.command import NO_GRAPH, failure, may_pass
from gclane.repo.repository import Repository


def whole_tips(
    repo: Repository,
    tips: Iterable[bytes],
    env: Mapping[str, str] = {},
    *,
    trust_refs: bool = True,
    verify: bool = False,
    unreadable: Set[bytes] = frozenset(),
    most_walks: float = math.inf,
) -> list[bytes]:
    """Those from which every object is there and none is `unreadable`, sorted. All are lines for Git.

    With `trust_refs`, what a ref reaches is not walked. Tips that `most_walks` do not get to are left out.
    Only with `verify` is the content of files read.
    """
    if not (tips := set(tips)):
        return []
    found = repo.git("cat-file", "--buffer", "--batch-check=%(objectname)", stdin=tips, env=env, idle=False)
    options = ["--objects", "--no-object-names" if unreadable else "--quiet", "--stdin"]
    options += ["--verify-objects"] * verify
    if repo.config.partial:
        options.append("--missing=allow-promisor")

    def are_whole(revisions: list[bytes], *more: str) -> bool:
        command = ("rev-list", *options, *more, "--")
        walk = repo.git.attempt(*command, stdin=revisions, env=env, config=NO_GRAPH, idle=False)
        if may_pass(walk):
            raise failure("git rev-list", walk)
        return walk.status == 0 and "hash mismatch" not in walk.stderr and unreadable.isdisjoint(walk.stdout)

    whole, pending = list[bytes](), [sorted(line for line in found if b" " not in line)]
    beyond_refs = ("--not", "--all") if trust_refs else ()
    if are_whole(pending[0], *beyond_refs):
        return pending[0]
    if beyond_refs and not are_whole([], *beyond_refs):  # a broken ref says nothing of these tips
        beyond_refs = ()
    while pending and (most_walks := most_walks - 1) >= 0:
        batch = pending.pop()
        if are_whole([*batch, *(b"^" + tip for tip in whole)], *beyond_refs):
            whole += batch
        elif len(batch) > 1:
            pending += batch[: len(batch) // 2], batch[len(batch) // 2 :]
    return sorted(whole)
