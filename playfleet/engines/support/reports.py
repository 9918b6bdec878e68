"""Brings the rewards and action masks that a game reports into the form that a handler needs."""

from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from playfleet.core.arrays import Bools, Floats, Ints
from playfleet.core.engine import BadMessage, Reports
from playfleet.engines.notices import Notices


def normalize_reports(reports: Reports, notices: Notices) -> None:
    """Make the rewards one number for each agent, and open any branch that is all masked."""
    agents, rewards = len(reports.ids), reports.rewards
    if not isinstance(rewards, np.ndarray) or rewards.shape != (agents,):
        reports.rewards = as_rewards(rewards, agents)
    if reports.allowed is not None and reports.deciding:
        reports.allowed = _open_empty_branches(reports, notices)


def as_rewards(given: Any, agents: int) -> Floats:
    """Copy one number for each agent into a new [agent] array. Raises BadMessage."""
    try:
        if given is not None:  # which numpy would take for NaN
            return np.array(given, np.float32).reshape(agents)
    except (ValueError, TypeError):
        pass
    shown = " ".join(repr(given).split())[:100]
    raise BadMessage(f"the reward {shown}, which is not one number for each agent.")


def first_allowed(allowed: Bools, branches: tuple[int, ...]) -> Ints:
    """Return the lowest choice that the action masks allow, as [agent, branch]."""
    choices = np.zeros((len(allowed), len(branches)), np.int64)
    for branch, (start, end) in enumerate(pairwise([0, *accumulate(branches)])):
        choices[:, branch] = allowed[:, start:end].argmax(axis=1)
    return choices


def _open_empty_branches(reports: Reports, notices: Notices) -> Bools:
    spec, allowed = reports.spec, np.asarray(reports.allowed, bool)
    branches = spec.actions.branches
    if allowed.shape != (len(reports.ids), sum(branches)):
        raise BadMessage(
            f"action masks of the shape {list(allowed.shape)} for {len(reports.ids)} agents of "
            f"{spec.name}, whose branches {list(branches)} need {sum(branches)} values each."
        )
    if not branches:
        return allowed
    has_choice = np.logical_or.reduceat(allowed, [0, *accumulate(branches[:-1])], axis=1)
    if has_choice.all():
        return allowed
    notices.add(
        f"{spec.name}: an action mask forbids every choice of a branch. An agent must choose "
        "one, so such a branch is left open."
    )
    opened: Bools = allowed | ~has_choice.repeat(branches, axis=1)
    return opened
