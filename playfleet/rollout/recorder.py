"""One behavior in one engine: acts for its agents, and records their steps."""

import itertools
import math
from collections import defaultdict
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from playfleet.core.arrays import Bools, Ints
from playfleet.core.engine import Actions, Reports
from playfleet.core.fragment import End, Fragment
from playfleet.core.lease import Delivery, Episode
from playfleet.rollout.model_file import Acting
from playfleet.rollout.roster import NO_DECISION, Roster
from playfleet.rollout.screen import Spoiled
from playfleet.rollout.slots import Slots
from playfleet.rollout.tape import Outcomes, Questions, Tape, select


@dataclass(frozen=True, slots=True)
class Seat:
    """Who plays a team under the current lease."""

    actor: Acting
    version: int
    memory_size: int
    counted: bool = True


@dataclass(slots=True)
class Request:
    """Agents that wait for a decision."""

    reports: Reports
    slots: Ints
    allowed: Bools
    spoiled: Spoiled | None


class Recorder:
    def __init__(self, numbers_from: int) -> None:
        self._numbers_from = numbers_from  # keeps streams and groups apart from other workers'
        streams = itertools.count(numbers_from)
        self._rosters: dict[int, Roster] = defaultdict(lambda: Roster(streams))
        self._tape = Tape()
        self._agents = 0
        self._uncounted = 0
        self._slots: Slots | None = None  # in an evaluation

    @property
    def steps(self) -> int:
        return self._tape.steps

    @property
    def episodes_owed(self) -> int:
        return self._slots.owed if self._slots else 0

    def owe(self, episodes: int) -> None:
        """From now on, report only the episodes that the slots' shares call for."""
        self._slots = self._slots or Slots()
        self._slots.owed = episodes

    def observe(self, reports: Reports, spoiled: Spoiled | None) -> Request | None:
        """Complete the steps that these agents were taking."""
        roster = self._rosters[reports.team]
        slots = roster.slots(reports.ids)
        if spoiled:
            roster.cut(slots[spoiled.anything])
        allowed = reports.allowed
        if allowed is None or not reports.deciding:
            allowed = _filled((len(slots), sum(reports.spec.actions.branches)), True, np.bool_)
        self._complete(roster, slots, reports, allowed)
        if reports.deciding:
            return Request(reports, slots, allowed, spoiled)
        roster.release(reports.ids)
        return None

    def act(self, request: Request, seat: Seat, exchange: int) -> Actions:
        """Decide, and begin the agents' next steps."""
        reports, slots = request.reports, request.slots
        roster = self._rosters[reports.team]
        roster.size_memory(seat.memory_size)
        memory, ages = roster.memory.take(slots, 0), roster.age[slots]
        chosen = seat.actor.act(reports.observations, reports.allowed, memory)
        roster.age[slots] = ages + 1
        if seat.memory_size:
            roster.memory[slots] = chosen.memory
        if seat.counted:
            if self._slots:
                _pick_episodes(self._slots, roster, request, np.flatnonzero(ages == 0))
            roster.decision[slots] = serials = self._tape.serials(len(slots))
            stamp = np.array([(exchange, reports.team, seat.version)], np.int64)
            self._tape.ask(
                Questions(
                    serials=serials,
                    observations=reports.observations,
                    allowed=request.allowed,
                    memory=memory,
                    continuous=chosen.continuous,
                    discrete=chosen.discrete,
                    log_probs=chosen.log_probs,
                    streams=roster.stream[slots],
                    ages=ages,
                    groups=self._groups(reports),
                    stamps=stamp.repeat(len(slots), 0),
                )
            )
            self._agents = max(self._agents, sum(map(len, self._rosters.values())))
        else:
            roster.decision[slots], roster.total[slots] = NO_DECISION, np.nan
            self._uncounted += len(slots)
        if request.spoiled:
            roster.cut(slots[request.spoiled.observation])
        return chosen.actions

    def cut(self, request: Request) -> None:
        """These agents are in episodes of which a part was missed, and which have no return."""
        self._rosters[request.reports.team].cut(request.slots)

    def forget_agents(self) -> None:
        """After a reset or the engine's death. Steps that are complete stay."""
        self._rosters.clear()
        if self._slots:
            self._slots.vacate()

    def deliver(self, quota: int) -> tuple[Delivery, Fragment | None]:
        awaited = [np.zeros(0, np.int64), *(roster.decision for roster in self._rosters.values())]
        fragment, episodes = self._tape.take(quota, np.concatenate(awaited))
        delivery = Delivery(
            steps=len(fragment) if fragment else 0,
            episodes=episodes,
            agents=self._agents,
            grouped=fragment is not None and bool(fragment.groups.any()),
            opponent_steps=self._uncounted,
        )
        self._agents = self._uncounted = 0
        return delivery, fragment

    def _complete(self, roster: Roster, slots: Ints, reports: Reports, allowed: Bools) -> None:
        group_rewards, ends = reports.group_rewards, _filled(len(slots), End.NONE, np.uint8)
        if group_rewards is None:
            group_rewards = _filled(len(slots), 0, np.float32)
        if reports.truncated is not None:
            ends = np.uint8(End.TERMINATED) - reports.truncated  # TRUNCATED is one less
        serials = roster.decision[slots]
        outcomes = Outcomes(
            serials, reports.observations, allowed, reports.rewards, group_rewards, ends
        )
        places = None
        if self._slots and not reports.deciding:
            places = _leave_slots(self._slots, reports, np.isfinite(roster.total[slots]))
        if NO_DECISION in serials.tolist():  # a reward with an episode's first report is nobody's
            stepping = serials != NO_DECISION
            slots, outcomes = slots[stepping], select(outcomes, stepping)
            places = None if places is None else places[stepping]
        roster.total[slots] += outcomes.rewards
        if reports.group_rewards is not None:
            roster.group_total[slots] += outcomes.group_rewards
        if len(slots):
            ended = () if reports.deciding else _ended(roster, slots, outcomes, places)
            self._tape.answer(outcomes, ended)

    def _groups(self, reports: Reports) -> Ints:
        if reports.groups is None:
            return _filled(len(reports.ids), 0, np.int64)
        return np.where(reports.groups > 0, reports.groups + np.int64(self._numbers_from), 0)


@lru_cache(maxsize=256)
def _filled(shape: int | tuple[int, ...], value: int, dtype: type[np.generic]) -> NDArray[Any]:
    """Most exchanges need the same few constant columns."""
    array = np.full(shape, value, dtype)
    array.flags.writeable = False
    return array


def _pick_episodes(slots: Slots, roster: Roster, request: Request, beginning: Ints) -> None:
    for row in beginning.tolist():
        agent, place = (request.reports.team, request.reports.ids[row]), request.slots[row]
        if not slots.begin(agent, whole=math.isfinite(roster.total[place])):
            roster.total[place] = np.nan


def _leave_slots(slots: Slots, reports: Reports, whole: Bools) -> Ints:
    agents = ((reports.team, agent) for agent in reports.ids)
    return np.fromiter(map(slots.end, agents, whole.tolist()), np.int64)


def _ended(roster: Roster, slots: Ints, outcomes: Outcomes, places: Ints | None) -> list[Episode]:
    """The episodes that were seen whole."""
    episodes = map(
        Episode,
        range(1, len(slots) + 1),
        roster.total[slots].tolist(),
        roster.group_total[slots].tolist(),
        roster.age[slots].tolist(),
        (outcomes.ends == End.TRUNCATED).tolist(),
        (outcomes.rewards.astype(float) + outcomes.group_rewards).tolist(),
        itertools.repeat(0) if places is None else places.tolist(),
    )
    return list(itertools.compress(episodes, np.isfinite(roster.total[slots]).tolist()))
