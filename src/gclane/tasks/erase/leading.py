"""The unreachable trees, commits and tags that lead to an object. They must go with it."""

from collections import defaultdict

from gclane.git import queries
from gclane.git.formats.ids import ObjectId
from gclane.repo.objects import limbo
from gclane.repo.objects.reach import Reached, closure, links
from gclane.repo.objects.sets import ObjectSet
from gclane.repo.refs.roots import ROOTS, extra_tips
from gclane.repo.repository import Repository


def with_all_leading_to(repo: Repository, ids: set[ObjectId]) -> set[ObjectId] | None:
    """These objects, and the unreachable ones that lead to them.

    None if a ref, a reflog or a checkout still reaches one of them.
    """
    walk = queries.objects(repo.git, *ROOTS, tips=extra_tips(repo, cited=False)).required()
    if not ids.isdisjoint(walk):
        return None
    reached, survey = Reached(walk, repo.config.id_length), repo.survey()
    own = ObjectSet.loose_and(repo, [*survey.packs, *survey.limbo])
    unreachable = [id for fan_out in own.fan_outs() for id in reached.unheld(fan_out, own.ids(fan_out))]

    referrers = defaultdict(list)
    candidates = {*unreachable, *ids}
    with limbo.readable(repo) as git:
        for id, named in links(git, unreachable, repo.config.id_length):
            for each in candidates.intersection(named):
                referrers[each].append(id)
    return closure(ids, referrers)
