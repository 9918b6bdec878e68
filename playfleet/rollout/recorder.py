"""One behavior in one engine: acts for its agents, and records their steps."""

from collections import defaultdict
from dataclasses import dataclass
from itertools import compress, count

from playfleet.core.engine import Actions, Reports
from playfleet.core.fragment import Fragment
from playfleet.core.lease import Delivery
from playfleet.rollout.model_file import Acting
from playfleet.rollout.roster import Roster
from playfleet.rollout.screen import Spoiled
from playfleet.rollout.slots import Slots
from playfleet.rollout.tape import NO_STREAM, Tape


@dataclass(slots=True)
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
    streams: list[int]
    spoiled: Spoiled | None


class Recorder:
    def __init__(self, numbers_from: int) -> None:
        """`numbers_from` keeps streams and groups apart from other workers'."""
        self._streams = count(numbers_from)
        self._rosters: dict[int, Roster] = defaultdict(Roster)
        self._tape = Tape(numbers_from)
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
        if spoiled:
            roster.cut(compress(reports.ids, spoiled.anything))
        streams = roster.streams_of(reports.ids)
        self._tape.answer(reports, streams)
        if reports.deciding:
            return Request(reports, streams, spoiled)
        for agent, stream in zip(reports.ids, streams, strict=True):
            self._end(reports.team, agent, stream)
        return None

    def act(self, request: Request, seat: Seat, exchange: int) -> Actions:
        """Decide, and begin the agents' next steps."""
        reports, streams = request.reports, request.streams
        roster = self._rosters[reports.team]
        memory = roster.recall(reports.ids, seat.memory_size)
        chosen = seat.actor.act(reports.observations, reports.allowed, memory)
        if seat.memory_size:
            roster.remember(reports.ids, chosen.memory)
        if seat.counted:
            if NO_STREAM in streams:
                streams = [
                    self._begin(reports.team, agent) if stream == NO_STREAM else stream
                    for agent, stream in zip(reports.ids, streams, strict=True)
                ]
                self._agents = max(self._agents, self._alive())
            self._tape.ask((reports, memory, chosen, exchange, seat.version), streams)
        else:
            roster.pass_over(reports.ids)
            self._uncounted += len(streams)
        if request.spoiled:
            roster.cut(compress(reports.ids, request.spoiled.observation))
        return chosen.actions

    def cut(self, request: Request) -> None:
        """These agents are in episodes of which a part was missed, and which have no return."""
        self._rosters[request.reports.team].cut(request.reports.ids)

    def forget_agents(self) -> None:
        """After a reset or the engine's death. Steps that are complete stay."""
        self._rosters.clear()
        if self._slots:
            self._slots.vacate()

    def deliver(self, quota: int) -> tuple[Delivery, Fragment | None]:
        live = [stream for roster in self._rosters.values() for stream in roster.streams.values()]
        fragment, episodes = self._tape.take(quota, live)
        delivery = Delivery(
            steps=len(fragment) if fragment else 0,
            episodes=episodes,
            agents=self._agents,
            grouped=fragment is not None and bool(fragment.groups.any()),
            opponent_steps=self._uncounted,
        )
        self._agents, self._uncounted = len(live), 0
        return delivery, fragment

    def _alive(self) -> int:
        return sum(len(roster.streams) for roster in self._rosters.values())

    def _begin(self, team: int, agent: int) -> int:
        roster = self._rosters[team]
        if self._slots and not self._slots.begin((team, agent), agent not in roster.unreported):
            roster.unreported.add(agent)
        roster.streams[agent] = stream = next(self._streams)
        return stream

    def _end(self, team: int, agent: int, stream: int) -> None:
        roster = self._rosters[team]
        whole = agent not in roster.unreported
        slot = self._slots.end((team, agent), whole) if self._slots else 0
        if whole and stream != NO_STREAM:
            self._tape.report(stream, slot)
        roster.release(agent)
