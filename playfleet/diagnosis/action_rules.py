"""Findings about what an agent does."""

from collections.abc import Iterator

import numpy as np

from playfleet.diagnosis.facts import Facts, Remark, listed
from playfleet.diagnosis.progress import RISE_ERRORS

AT_ONE_BOUND = 0.75  # of the steps; a policy whose mean lies at the bound has about half
AT_EITHER_BOUND = 0.8  # many good policies switch between the two, so this counts only in a stall
LARGEST_HAND_MADE = 32  # choices; a larger branch, as in a board game, has many that are rare
LEAST_ENTROPY_SHARE = 0.05
LEAST_DEVIATION = 0.05


def saturated_actions(facts: Facts) -> Iterator[Remark]:
    """A continuous action that sits at its bounds."""
    lower, upper = facts.evidence.at_lower_bound, facts.evidence.at_upper_bound
    shares, where = np.maximum(lower, upper), "one of its bounds"
    saturated = shares >= AT_ONE_BOUND
    if facts.is_stalled and not saturated.any():
        shares, where = lower + upper, "its bounds"
        saturated = shares >= AT_EITHER_BOUND
    if saturated.any() and facts.knows_the_game:
        indices = np.flatnonzero(saturated).tolist()
        actions = listed(indices, "continuous action", "each of the continuous actions")
        message = (
            f"{actions} is at {where} in {shares[saturated].min():.0%} of recent steps, so the "
            "agent wants more than the game allows. Widen its effect in the game, or give it a "
            "cost in the reward."
        )
        yield Remark("saturated_actions", message)


def unused_choice(facts: Facts) -> Iterator[Remark]:
    """A choice that the mask never allows, or that a stalled policy has given up."""
    for index, branch in enumerate(facts.evidence.branches):
        is_small = len(branch.taken) <= LARGEST_HAND_MADE
        if not branch.ever_allowed.all() and is_small and facts.expects_learning:
            unused = ~branch.ever_allowed
            why = f"in all {facts.evidence.steps:,} steps, since the action mask forbids it"
            cure = "Check the game's mask, or remove that choice."
        elif not branch.taken.all() and is_small and facts.is_stalled:
            unused = branch.taken == 0
            why = f"in the last {branch.taken.sum():,} steps, and the return has not risen"
            cure = "If it is needed, lower its cost in the reward, or explore more."
        else:
            continue
        choices = listed(np.flatnonzero(unused).tolist(), "choice", "choices")
        message = f"branch {index} has not taken {choices} {why}. {cure}"
        yield Remark("unused_choice", message, f"branch {index}")


def entropy_collapse(facts: Facts) -> Iterator[Remark]:
    """A policy that has stopped exploring before it has found anything."""
    share, deviation = facts.evidence.entropy_share, facts.evidence.deviation
    if share is not None and share < LEAST_ENTROPY_SHARE:
        found = f"the choices' entropy is down to {max(share, 0):.1%} of its most"
    elif deviation is not None and deviation < LEAST_DEVIATION:
        found = f"the actions' deviation is down to {deviation:.2g}"
    else:
        return
    if facts.is_stalled or _has_given_up(facts):
        outcome = "has not risen" if facts.is_stalled else "has settled at next to nothing"
        key = "init_entcoef" if facts.settings.trainer_type == "sac" else "beta"
        message = (
            f"{found}, and the return {outcome}: it has stopped exploring too soon. "
            f"Raise {key}, lower learning_rate, or lessen the penalties for trying."
        )
        yield Remark("entropy_collapse", message)


def _has_given_up(facts: Facts) -> bool:
    """Whether it has only learned to avoid penalties, although some episodes earned far more."""
    progress, recent = facts.progress, facts.progress.recent
    if not (recent and facts.expects_learning) or facts.settings.self_play:
        return False
    missed = progress.highest_return - recent.mean
    earns_nothing = recent.mean <= RISE_ERRORS * recent.error
    return earns_nothing and missed > max(3 * progress.spread, progress.least_gain / 2)
