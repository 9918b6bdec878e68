"""Decisions and their outcomes as they happen, and the fragments that are cut from them.

An exchange only appends what it already has. A game that takes its time leaves the caches cold,
and each numpy call then costs ten times as much, so all arithmetic waits for the lease's end.
Within a stream decisions and outcomes alternate: the nth of one belongs to the nth of the other.
"""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from playfleet.core.arrays import Bools, Bytes, Floats, Ints, Observations
from playfleet.core.engine import Reports
from playfleet.core.fragment import End, Fragment
from playfleet.core.lease import Episode, EpisodeStart
from playfleet.policy.acting import Decisions

NO_STREAM = -1
_TERMINATED = np.uint8(End.TERMINATED)  # TRUNCATED is one less

Asked = tuple[Reports, Floats, Decisions, int, int]
"""Who asked, their memory, what was decided, in which exchange, and by which version."""


class ActionRows(NamedTuple):
    """The first half of some steps: what the agents saw and did. Named as in a Fragment."""

    streams: Ints
    observations: Observations
    allowed: Bools
    memory: Floats
    continuous: Floats
    discrete: Ints
    log_probs: Floats
    groups: Ints
    exchanges: Ints
    teams: Ints
    versions: Ints


class OutcomeRows(NamedTuple):
    """The second half: what came of it."""

    streams: Ints
    observations: Observations
    allowed: Bools
    rewards: Floats
    group_rewards: Floats
    ends: Bytes


Table = TypeVar("Table", ActionRows, OutcomeRows)


class FragmentBuilder:
    def __init__(self, groups_from: int) -> None:
        self._groups_from = groups_from
        self._asked: list[Asked] = []
        self._answered: list[Reports] = []
        self._asking: list[int] = []  # the stream of each row of these two
        self._answering: list[int] = []
        self._questions: ActionRows | None = None  # what the last fragment left
        self._outcomes: OutcomeRows | None = None
        self._delivered: dict[int, Sequence[float]] = {}  # by stream: the sums in `_add_up`
        self._whole: dict[
            int, tuple[EpisodeStart, float | None]
        ] = {}  # by stream: episodes to report
        self.steps = 0  # complete, and not yet taken

    def ask(self, asked: Asked, streams: list[int]) -> None:
        self._asked.append(asked)
        self._asking += streams

    def answer(self, reports: Reports, streams: list[int]) -> None:
        """A report with NO_STREAM, such as an episode's first, has a reward that is nobody's."""
        if steps := len(streams) - streams.count(NO_STREAM):
            self._answered.append(reports)
            self._answering += streams
            self.steps += steps

    def report(self, stream: int, start: EpisodeStart, result: float | None) -> None:
        """This stream has just ended, and is a whole episode."""
        self._whole[stream] = start, result

    def take(self, most: int, live: list[int]) -> tuple[Fragment | None, list[Episode]]:
        """The oldest complete steps. The surplus stays, and so do the `live` streams' questions."""
        self._tabulate()
        questions, outcomes = self._questions, self._outcomes
        if questions is None or outcomes is None:
            return None, []
        complete = np.flatnonzero(outcomes.streams != NO_STREAM)
        taken, self._outcomes = complete[:most], _select(outcomes, complete[most:])
        going_on = {*live, *self._outcomes.streams.tolist()}
        kept = np.isin(questions.streams, list(going_on))
        fragment, episodes = None, []
        if len(taken):
            order = np.argsort(outcomes.streams[taken], kind="stable")
            rows, places = _match(questions.streams, outcomes.streams[taken[order]])
            fragment = self._fragment(_select(questions, rows), outcomes, taken[order], places)
            episodes = self._add_up(fragment, order + 1)
            kept[rows] = False
        self._questions = _select(questions, kept)
        self._delivered = {s: self._delivered[s] for s in going_on & self._delivered.keys()}
        self.steps -= len(taken)
        return fragment, episodes

    def _tabulate(self) -> None:
        if self._asked:
            new = _questions(self._asked, self._asking, self._groups_from)
            self._questions = _joined(self._questions, new)
        if self._answered:
            self._outcomes = _joined(self._outcomes, _outcomes(self._answered, self._answering))
        self._asked, self._asking, self._answered, self._answering = [], [], [], []

    def _fragment(
        self, steps: ActionRows, outcomes: OutcomeRows, rows: Ints, places: Ints
    ) -> Fragment:
        last = np.append(places[1:] == 0, True)
        ends, successors = outcomes.ends[rows], _select(outcomes, rows[last])
        ends[last & (ends == End.NONE)] = End.OPEN
        ages = self._so_far(successors.streams)[:, 0].astype(np.int64)
        return Fragment(
            **steps._asdict(),
            successors=successors.observations,
            successor_allowed=successors.allowed,
            rewards=outcomes.rewards[rows],
            group_rewards=outcomes.group_rewards[rows],
            ends=ends,
            ages=ages.repeat(places[last] + 1) + places,
        )

    def _add_up(self, fragment: Fragment, numbers: Ints) -> list[Episode]:
        """The episodes that end in it. `numbers` count its rows from 1, as they happened."""
        last = np.flatnonzero(fragment.ends)
        streams, pieces = fragment.streams[last], np.searchsorted(last, np.arange(len(fragment)))
        sums = self._so_far(streams)  # steps, rewards, group rewards and versions
        sums[:, 0] = fragment.ages[last] + 1
        summed = np.array([fragment.rewards, fragment.group_rewards, fragment.versions], float)
        for column, values in enumerate(summed, 1):  # one by one, wherever leases have cut them
            np.add.at(sums[:, column], pieces, values)
        self._delivered.update(zip(streams.tolist(), sums.tolist(), strict=True))

        episodes, columns = [], (streams, numbers[last], fragment.ends[last])
        for stream, step, end in zip(*(c.tolist() for c in columns), strict=True):
            if end != End.OPEN and stream in self._whole:
                start, result = self._whole.pop(stream)
                length, total, group_total, versions = self._delivered[stream]
                cut, version = end == End.TRUNCATED, versions / length
                episodes.append(
                    Episode(step, total, group_total, int(length), cut, result, version, start)
                )
        return sorted(episodes)

    def _so_far(self, streams: Ints) -> NDArray[np.float64]:
        return np.array([self._delivered.get(s, (0, 0, 0, 0)) for s in streams.tolist()], float)


def _match(asking: Ints, answering: Ints) -> tuple[Ints, Ints]:
    """For outcomes that are sorted by stream: their questions, and their places in the stream."""
    order = np.argsort(asking, kind="stable")
    places = np.arange(len(answering)) - np.searchsorted(answering, answering)
    return order[np.searchsorted(asking[order], answering) + places], places


def _questions(asked: list[Asked], streams: list[int], groups_from: int) -> ActionRows:
    batches, memories, decisions, exchanges, versions = zip(*asked, strict=True)
    sizes = [len(each.ids) for each in batches]
    groups = _laid_over(np.zeros(len(streams), np.int64), [each.groups for each in batches], sizes)
    stamps = np.array([exchanges, [each.team for each in batches], versions], np.int64)
    return ActionRows(
        np.array(streams, np.int64),
        _sensors(each.observations for each in batches),
        _allowed(batches, sizes),
        np.concatenate(memories),
        np.concatenate([each.continuous for each in decisions]),
        np.concatenate([each.discrete for each in decisions]),
        np.concatenate([each.log_probs for each in decisions]),
        np.where(groups > 0, groups + np.int64(groups_from), 0),
        *stamps.repeat(sizes, axis=1),
    )


def _outcomes(batches: list[Reports], streams: list[int]) -> OutcomeRows:
    sizes, rows = [len(each.ids) for each in batches], len(streams)
    ends = [None if each.truncated is None else _TERMINATED - each.truncated for each in batches]
    kinds = _laid_over(np.zeros(rows, np.uint8), ends, sizes)
    return OutcomeRows(
        np.array(streams, np.int64),
        _sensors(each.observations for each in batches),
        _allowed(batches, sizes) | (kinds > 0)[:, None],
        np.concatenate([each.rewards for each in batches]),
        _laid_over(np.zeros(rows, np.float32), [each.group_rewards for each in batches], sizes),
        kinds,
    )


def _sensors(parts: Iterable[Observations]) -> Observations:
    return [np.concatenate(sensor) for sensor in zip(*parts, strict=True)]


def _allowed(batches: Sequence[Reports], sizes: list[int]) -> Bools:
    everything = np.ones((sum(sizes), sum(batches[0].spec.actions.branches)), np.bool_)
    return _laid_over(everything, [each.allowed for each in batches], sizes)


def _laid_over(default: NDArray[Any], parts: list[Any], sizes: list[int]) -> NDArray[Any]:
    """The column of a field that may be None."""
    if given := [part for part in parts if part is not None]:
        default[np.repeat([part is not None for part in parts], sizes)] = np.concatenate(given)
    return default


def _select(table: Table, rows: NDArray[Any]) -> Table:
    columns: list[Any] = [
        [part[rows] for part in column] if isinstance(column, list) else column[rows]
        for column in table
    ]
    return type(table)(*columns)


def _joined(first: Table | None, second: Table) -> Table:
    if first is None:
        return second
    pairs: Iterable[Any] = zip(first, second, strict=True)
    columns: list[Any] = [
        _sensors(pair) if isinstance(pair[0], list) else np.concatenate(pair) for pair in pairs
    ]
    return type(second)(*columns)
