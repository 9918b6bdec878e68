"""Records decisions and their outcomes as they happen, and builds fragments from them.

An exchange only appends the arrays that it already has. A slow game leaves the CPU's caches cold,
and each numpy call then costs ten times as much, so all arithmetic waits for the end of the lease.
Within a stream, decisions and outcomes alternate: the nth outcome completes the nth decision.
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

DecisionRecord = tuple[Reports, Floats, Decisions, int, int]
"""The agents' reports, their memory, the decisions, the exchange, and the policy's version."""


class ActionRows(NamedTuple):
    """The first half of some steps: what the agents saw and did. Named as in a Fragment."""

    streams: Ints
    observations: Observations
    action_mask: Bools
    memory: Floats
    continuous: Floats
    discrete: Ints
    log_probs: Floats
    groups: Ints
    exchanges: Ints
    teams: Ints
    versions: Ints


class OutcomeRows(NamedTuple):
    """The second half of some steps: the rewards, and the next observations."""

    streams: Ints
    observations: Observations
    action_mask: Bools
    rewards: Floats
    group_rewards: Floats
    ends: Bytes


class Ending(NamedTuple):
    """What is known of a whole episode beside its steps. Named as in an Episode."""

    start: EpisodeStart
    result: float | None
    statistics: dict[str, float] | None


Table = TypeVar("Table", ActionRows, OutcomeRows)


class FragmentBuilder:
    """Buffers one behavior's steps, and hands them out as fragments with episode totals."""

    def __init__(self, first_group: int) -> None:
        self._first_group = first_group
        self._decisions: list[DecisionRecord] = []
        self._reports: list[Reports] = []
        self._decision_streams: list[int] = []  # the stream of each row of these two
        self._report_streams: list[int] = []
        self._actions: ActionRows | None = None  # what the last fragment left
        self._outcomes: OutcomeRows | None = None
        self._totals: dict[int, Sequence[float]] = {}  # by stream: the sums in `_finished_episodes`
        self._complete: dict[int, Ending] = {}  # by stream: the episodes that are to be reported
        self.steps = 0  # complete, and not yet taken

    def add_decisions(self, record: DecisionRecord, streams: list[int]) -> None:
        """Append observations and the actions chosen for them. Each row begins a step."""
        self._decisions.append(record)
        self._decision_streams += streams

    def add_outcomes(self, reports: Reports, streams: list[int]) -> None:
        """Append rewards and next observations. Each row completes a step.

        A row with NO_STREAM, such as an episode's first report, completes no step and is ignored.
        """
        if steps := len(streams) - streams.count(NO_STREAM):
            self._reports.append(reports)
            self._report_streams += streams
            self.steps += steps

    def mark_complete(self, stream: int, ending: Ending) -> None:
        """Mark a stream that has just ended as a whole episode, whose return is reported."""
        self._complete[stream] = ending

    def take(self, max_steps: int, live: list[int]) -> tuple[Fragment | None, list[Episode]]:
        """Remove the oldest complete steps. Returns their fragment and the episodes that end.

        Steps beyond `max_steps` stay, and so do the unfinished steps of the `live` streams.
        """
        self._tabulate()
        actions, outcomes = self._actions, self._outcomes
        if actions is None or outcomes is None:
            return None, []
        complete = np.flatnonzero(outcomes.streams != NO_STREAM)
        taken, self._outcomes = complete[:max_steps], _select(outcomes, complete[max_steps:])
        unfinished = {*live, *self._outcomes.streams.tolist()}
        kept = np.isin(actions.streams, list(unfinished))
        fragment, episodes = None, []
        if len(taken):
            order = np.argsort(outcomes.streams[taken], kind="stable")
            rows, places = _match(actions.streams, outcomes.streams[taken[order]])
            fragment = self._fragment(_select(actions, rows), outcomes, taken[order], places)
            episodes = self._finished_episodes(fragment, order + 1)
            kept[rows] = False
        self._actions = _select(actions, kept)
        self._totals = {s: self._totals[s] for s in unfinished & self._totals.keys()}
        self.steps -= len(taken)
        return fragment, episodes

    def _tabulate(self) -> None:
        """Concatenate the batches that were appended since the last call into columns."""
        if self._decisions:
            new = _action_rows(self._decisions, self._decision_streams, self._first_group)
            self._actions = _joined(self._actions, new)
        if self._reports:
            self._outcomes = _joined(
                self._outcomes, _outcome_rows(self._reports, self._report_streams)
            )
        self._decisions, self._decision_streams = [], []
        self._reports, self._report_streams = [], []

    def _fragment(
        self, steps: ActionRows, outcomes: OutcomeRows, rows: Ints, places: Ints
    ) -> Fragment:
        last = np.append(places[1:] == 0, True)
        ends, bootstrap = outcomes.ends[rows], _select(outcomes, rows[last])
        ends[last & (ends == End.NONE)] = End.OPEN
        timesteps = self._totals_of(bootstrap.streams)[:, 0].astype(np.int64)
        return Fragment(
            **steps._asdict(),
            bootstrap_observations=bootstrap.observations,
            bootstrap_action_mask=bootstrap.action_mask,
            rewards=outcomes.rewards[rows],
            group_rewards=outcomes.group_rewards[rows],
            ends=ends,
            timesteps=timesteps.repeat(places[last] + 1) + places,
        )

    def _finished_episodes(self, fragment: Fragment, numbers: Ints) -> list[Episode]:
        """Update each stream's totals, and return the episodes that end in the fragment.

        `numbers` count its rows from 1, in the order in which they happened.
        """
        last = np.flatnonzero(fragment.ends)
        streams, pieces = fragment.streams[last], np.searchsorted(last, np.arange(len(fragment)))
        sums = self._totals_of(streams)  # steps, rewards, group rewards and versions
        sums[:, 0] = fragment.timesteps[last] + 1
        summed = np.array([fragment.rewards, fragment.group_rewards, fragment.versions], float)
        for column, values in enumerate(summed, 1):  # in order, so lease boundaries do not matter
            np.add.at(sums[:, column], pieces, values)
        self._totals.update(zip(streams.tolist(), sums.tolist(), strict=True))

        episodes, columns = [], (streams, numbers[last], fragment.ends[last])
        for stream, step, end in zip(*(c.tolist() for c in columns), strict=True):
            if end != End.OPEN and stream in self._complete:
                start, result, statistics = self._complete.pop(stream)
                length, total, group_total, versions = self._totals[stream]
                figures = total, group_total, int(length), end == End.TRUNCATED
                episodes.append(
                    Episode(step, *figures, result, versions / length, start, statistics)
                )
        return sorted(episodes)

    def _totals_of(self, streams: Ints) -> NDArray[np.float64]:
        return np.array([self._totals.get(s, (0, 0, 0, 0)) for s in streams.tolist()], float)


def _match(action_streams: Ints, outcome_streams: Ints) -> tuple[Ints, Ints]:
    """For outcomes sorted by stream, find their action rows and their places in the stream."""
    order = np.argsort(action_streams, kind="stable")
    places = np.arange(len(outcome_streams)) - np.searchsorted(outcome_streams, outcome_streams)
    return order[np.searchsorted(action_streams[order], outcome_streams) + places], places


def _action_rows(records: list[DecisionRecord], streams: list[int], first_group: int) -> ActionRows:
    batches, memories, decisions, exchanges, versions = zip(*records, strict=True)
    sizes = [len(each.ids) for each in batches]
    groups = _fill_optional(
        np.zeros(len(streams), np.int64), [each.groups for each in batches], sizes
    )
    stamps = np.array([exchanges, [each.team for each in batches], versions], np.int64)
    return ActionRows(
        np.array(streams, np.int64),
        _sensors(each.observations for each in batches),
        _action_masks(batches, sizes),
        np.concatenate(memories),
        np.concatenate([each.continuous for each in decisions]),
        np.concatenate([each.discrete for each in decisions]),
        np.concatenate([each.log_probs for each in decisions]),
        np.where(groups > 0, groups + np.int64(first_group), 0),
        *stamps.repeat(sizes, axis=1),
    )


def _outcome_rows(batches: list[Reports], streams: list[int]) -> OutcomeRows:
    sizes, rows = [len(each.ids) for each in batches], len(streams)
    ends = [None if each.truncated is None else _TERMINATED - each.truncated for each in batches]
    kinds = _fill_optional(np.zeros(rows, np.uint8), ends, sizes)
    return OutcomeRows(
        np.array(streams, np.int64),
        _sensors(each.observations for each in batches),
        _action_masks(batches, sizes) | (kinds > 0)[:, None],
        np.concatenate([each.rewards for each in batches]),
        _fill_optional(np.zeros(rows, np.float32), [each.group_rewards for each in batches], sizes),
        kinds,
    )


def _sensors(parts: Iterable[Observations]) -> Observations:
    return [np.concatenate(sensor) for sensor in zip(*parts, strict=True)]


def _action_masks(batches: Sequence[Reports], sizes: list[int]) -> Bools:
    everything = np.ones((sum(sizes), sum(batches[0].spec.actions.branches)), np.bool_)
    return _fill_optional(everything, [each.allowed for each in batches], sizes)


def _fill_optional(default: NDArray[Any], parts: list[Any], sizes: list[int]) -> NDArray[Any]:
    """Concatenate an optional field into `default`, whose values stay where a part is None."""
    if present := [part for part in parts if part is not None]:
        default[np.repeat([part is not None for part in parts], sizes)] = np.concatenate(present)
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
