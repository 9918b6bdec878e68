"""One behavior in one engine: acts for its agents, and records their steps."""

from collections import defaultdict
from dataclasses import dataclass
from itertools import compress, count

from playfleet.core.engine import Actions, Reports
from playfleet.core.fragment import Fragment
from playfleet.core.lease import FragmentInfo
from playfleet.rollout.agent_table import AgentTable
from playfleet.rollout.fragment_builder import NO_STREAM, FragmentBuilder
from playfleet.rollout.model_file import InferencePolicy
from playfleet.rollout.nan_filter import NonFiniteMask
from playfleet.rollout.slots import QuotaSlots, Slots


@dataclass(slots=True)
class TeamPolicy:
    """Who plays a team under the current lease."""

    actor: InferencePolicy
    version: int
    memory_size: int
    counted: bool = True


@dataclass(slots=True)
class Request:
    """Agents that wait for a decision."""

    reports: Reports
    streams: list[int]
    spoiled: NonFiniteMask | None


class BehaviorRollout:
    def __init__(self, numbers_from: int) -> None:
        """`numbers_from` keeps streams and groups apart from other workers'."""
        self._streams = count(numbers_from)
        self._rosters: dict[int, AgentTable] = defaultdict(AgentTable)
        self._tape = FragmentBuilder(numbers_from)
        self._agents = 0
        self._uncounted = 0
        self._slots = Slots(generation=numbers_from)

    @property
    def steps(self) -> int:
        return self._tape.steps

    @property
    def episodes_owed(self) -> int:
        return self._slots.owed if isinstance(self._slots, QuotaSlots) else 0

    def owe(self, episodes: int) -> None:
        """From now on, report only the episodes that the slots' shares call for."""
        if not isinstance(self._slots, QuotaSlots):
            self._slots = QuotaSlots(self._slots.generation)
        self._slots.owe(episodes)

    def observe(self, reports: Reports, spoiled: NonFiniteMask | None) -> Request | None:
        """Complete the steps that these agents were taking."""
        roster = self._rosters[reports.team]
        if spoiled:
            roster.cut(compress(reports.ids, spoiled.anything))
        streams = roster.streams_of(reports.ids)
        self._tape.answer(reports, streams)
        if reports.deciding:
            return Request(reports, streams, spoiled)
        for agent, stream, result in zip(reports.ids, streams, _results(reports), strict=True):
            self._end(reports.team, agent, stream, result)
        return None

    def act(self, request: Request, seat: TeamPolicy, exchange: int) -> Actions:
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
                    self._begin(reports.team, agent, exchange) if stream == NO_STREAM else stream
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
        self._slots.vacate()

    def change_lesson(self) -> None:
        """The episodes under way belong to the lesson that has just ended."""
        self._slots.change_lesson()

    def deliver(self, quota: int, epoch: int) -> tuple[FragmentInfo, Fragment | None]:
        live = [stream for roster in self._rosters.values() for stream in roster.streams.values()]
        fragment, episodes = self._tape.take(quota, live)
        delivery = FragmentInfo(
            steps=len(fragment) if fragment else 0,
            episodes=self._slots.release(episodes),
            agents=self._agents,
            grouped=fragment is not None and bool(fragment.groups.any()),
            opponent_steps=self._uncounted,
            epoch=epoch,
            generation=self._slots.generation,
            playing=self._slots.playing,
        )
        self._agents, self._uncounted = len(live), 0
        return delivery, fragment

    def _alive(self) -> int:
        return sum(len(roster.streams) for roster in self._rosters.values())

    def _begin(self, team: int, agent: int, exchange: int) -> int:
        roster = self._rosters[team]
        if not self._slots.begin((team, agent), agent not in roster.unreported, exchange):
            roster.unreported.add(agent)
        roster.streams[agent] = stream = next(self._streams)
        return stream

    def _end(self, team: int, agent: int, stream: int, result: float | None) -> None:
        roster = self._rosters[team]
        whole = agent not in roster.unreported
        start = self._slots.end((team, agent), whole)
        if whole and start and stream != NO_STREAM:
            self._tape.report(stream, start, result)
        roster.release(agent)


def _results(ends: Reports) -> list[float | None]:
    """Each agent's result in its match: as the engine gives it, or else by ML-Agents' rule."""
    if ends.results is not None:
        return list(ends.results.tolist())
    assert ends.truncated is not None
    rewards = ends.rewards if ends.group_rewards is None else ends.rewards + ends.group_rewards
    return [
        None if truncated else (1 + (reward > 0) - (reward < 0)) / 2
        for reward, truncated in zip(rewards.tolist(), ends.truncated.tolist(), strict=True)
    ]
