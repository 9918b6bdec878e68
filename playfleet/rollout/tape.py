"""Decisions and their outcomes as they happen, and the fragments that are cut from them.

An exchange only appends the arrays that it already has. They are joined, matched and sorted once
for each lease.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from playfleet.core.arrays import Bools, Bytes, Floats, Ints, Observations
from playfleet.core.fragment import End, Fragment
from playfleet.core.lease import Episode


class Questions(NamedTuple):
    """The first half of some steps: what the agents saw and did."""

    serials: Ints  # rising
    observations: Observations
    allowed: Bools
    memory: Floats
    continuous: Floats
    discrete: Ints
    log_probs: Floats
    streams: Ints
    ages: Ints
    groups: Ints
    stamps: Ints  # [row, 3]: exchange, team and version of the weights


class Outcomes(NamedTuple):
    """The second half: what came of it."""

    serials: Ints  # of the questions
    observations: Observations
    allowed: Bools
    rewards: Floats
    group_rewards: Floats
    ends: Bytes


Table = TypeVar("Table", Questions, Outcomes)


def select(table: Table, rows: NDArray[Any] | slice) -> Table:
    columns: list[Any] = [
        [part[rows] for part in column] if isinstance(column, list) else column[rows]
        for column in table
    ]
    return type(table)(*columns)


def _join(tables: Sequence[Table]) -> Table:
    columns: list[Any] = [
        [np.concatenate(parts) for parts in zip(*column, strict=True)]
        if isinstance(column[0], list)
        else np.concatenate(column)
        for column in zip(*tables, strict=True)
    ]
    return type(tables[0])(*columns)


class Tape:
    def __init__(self) -> None:
        self._questions: list[Questions] = []
        self._outcomes: list[Outcomes] = []
        self._episodes: list[Episode] = []
        self._serial = 0
        self.steps = 0  # complete, and not yet taken

    def serials(self, count: int) -> Ints:
        self._serial += count
        return np.arange(self._serial - count, self._serial, dtype=np.int64)

    def ask(self, questions: Questions) -> None:
        self._questions.append(questions)

    def answer(self, outcomes: Outcomes, episodes: Sequence[Episode] = ()) -> None:
        """An episode's `step` counts from 1 among these outcomes."""
        self._episodes += [e._replace(step=self.steps + e.step) for e in episodes]
        self._outcomes.append(outcomes)
        self.steps += len(outcomes.serials)

    def take(self, most: int, awaited: Ints) -> tuple[Fragment | None, list[Episode]]:
        """The oldest complete steps. The surplus stays, and so do the `awaited` questions."""
        if not self._questions:
            return None, []
        questions, count = _join(self._questions), min(most, self.steps)
        fragment = None
        if self._outcomes:
            outcomes = _join(self._outcomes)
            fragment = _fragment(questions, select(outcomes, slice(count))) if count else None
            surplus = select(outcomes, np.arange(count, self.steps))
            self._outcomes = [surplus]
            awaited = np.concatenate([awaited, surplus.serials])
        self._questions = [select(questions, np.isin(questions.serials, awaited))]
        episodes = [e for e in self._episodes if e.step <= count]
        self._episodes = [e._replace(step=e.step - count) for e in self._episodes[len(episodes) :]]
        self.steps -= count
        return fragment, episodes


def _fragment(questions: Questions, outcomes: Outcomes) -> Fragment:
    rows = np.searchsorted(questions.serials, outcomes.serials)
    order = np.argsort(questions.streams[rows], kind="stable")
    steps = select(questions, rows[order])
    followed = (np.diff(steps.streams) == 0) & (np.diff(steps.ages) == 1)
    last = np.append(~followed, True)
    ends = outcomes.ends[order]
    ends[last & (ends == End.NONE)] = End.OPEN
    successors = select(outcomes, order[last])
    exchanges, teams, versions = np.ascontiguousarray(steps.stamps.T)
    return Fragment(
        observations=steps.observations,
        successors=successors.observations,
        continuous=steps.continuous,
        discrete=steps.discrete,
        log_probs=steps.log_probs,
        allowed=steps.allowed,
        successor_allowed=successors.allowed,
        memory=steps.memory,
        rewards=outcomes.rewards[order],
        group_rewards=outcomes.group_rewards[order],
        ends=ends,
        streams=steps.streams,
        ages=steps.ages,
        exchanges=exchanges,
        teams=teams,
        groups=steps.groups,
        versions=versions,
    )
