"""The settings that decide what a gc may delete. They are stored with a job, so that no other process that
picks it up runs it under weaker ones."""

import json
from collections.abc import Sequence
from dataclasses import replace

from gclane.maintenance.order import GcOrder, GcPolicy


def terms_of(policy: GcPolicy) -> str:
    return json.dumps({"grace": policy.grace, "limbo": policy.limbo, "lenders": policy.lenders})


def strictest(policy: GcPolicy, order: GcOrder, stored: Sequence[str]) -> GcPolicy:
    """The policy that keeps whatever this process or any that asked for the job would keep."""
    asked = [json.loads(terms) for terms in stored]
    graces = [terms["grace"] for terms in asked] or [policy.grace]
    return replace(
        policy,
        # An order's own grace skips limbo if it is below this one, and only those who asked can mean that.
        grace=max(policy.grace, *graces) if order.grace is None else min(graces),
        limbo=max([policy.limbo, *(terms["limbo"] for terms in asked)]),
        lenders=tuple(
            dict.fromkeys([*policy.lenders, *(each for terms in asked for each in terms["lenders"])])
        ),
    )
