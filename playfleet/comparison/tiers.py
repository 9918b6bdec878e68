"""Chooses difficulty tiers: policies whose strengths are evenly spread, and differ beyond noise."""

import math
from collections.abc import Callable, Collection, Sequence

import numpy as np

IsAhead = Callable[[int, int], bool]
"""Whether one policy is stronger than another beyond noise."""


def choose_tiers(
    strengths: Sequence[float], is_ahead: IsAhead, count: int, without: Collection[int] = ()
) -> list[int]:
    """Choose up to `count` policies, weakest first, each ahead of the one before.

    They lie as near as they can to even steps from the weakest policy to the strongest, which is
    the last tier. There are fewer than `count` only if no such chain of that length exists.
    """
    candidates = (policy for policy in range(len(strengths)) if policy not in without)
    order = sorted(candidates, key=lambda policy: (strengths[policy], policy))
    for size in range(min(count, len(order)), 1, -1):
        targets = np.linspace(strengths[order[-1]], strengths[order[0]], size)
        chains = {order[-1]: (0.0, [order[-1]])}  # by their weakest policy, with their errors
        for target in targets[1:]:
            longer = {
                policy: [
                    (error + (strengths[policy] - target) ** 2, [policy, *chain])
                    for above, (error, chain) in chains.items()
                    if strengths[above] > strengths[policy] and is_ahead(above, policy)
                ]
                for policy in order
            }
            chains = {policy: min(options) for policy, options in longer.items() if options}
        if chains:
            return min(chains.values())[1]
    return order[-1:]


def ruled_out_with(
    strengths: Sequence[float], failed: int, nearest: int, confirmed: set[int]
) -> set[int]:
    """Return the policies not to try again, once `failed` has proved about as strong as `nearest`.

    Those rated between the two would fail too. But if a confirmed tier is among them, the rating of
    `failed` was simply wrong, and says nothing of the others.
    """
    low, high = sorted([strengths[failed], strengths[nearest]])
    between = {policy for policy, value in enumerate(strengths) if low <= value <= high} - {nearest}
    return {failed} if between & confirmed else between


def ladder(policies: int) -> list[tuple[int, int]]:
    """Pair the policies of a history, with far fewer pairs than all.

    Each plays the next, since close games say the most. Longer rungs keep errors from adding up.
    """
    stride = max(round(math.sqrt(policies)), 2)
    neighbors = [(n, n + 1) for n in range(policies - 1)]
    return neighbors + [(n, min(n + stride, policies - 1)) for n in range(0, policies - 2, stride)]
