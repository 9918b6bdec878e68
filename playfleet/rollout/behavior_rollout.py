"""One behavior in one engine: acts for its agents, and records their steps."""

from collections import defaultdict
from dataclasses import dataclass
from itertools import compress, count

from playfleet.core.engine import Actions, Reports
from playfleet.core.fragment import Fragment
from playfleet.core.lease import FragmentInfo
from playfleet.rollout.agent_table import AgentTable
from playfleet.rollout.fragment_builder import NO_STREAM, Ending, FragmentBuilder
from playfleet.rollout.model_file import InferencePolicy
from playfleet.rollout.nan_filter import NonFiniteMask
from playfleet.rollout.slots import QuotaSlots, Slots


@dataclass(slots=True)
class TeamPolicy:
    """The policy that plays one team under the current lease."""

    policy: InferencePolicy
    version: int
    memory_size: int
    counted: bool = True  # its steps are recorded; an opponent's are not


@dataclass(slots=True)
class Request:
    """A batch of agents that wait for a decision."""

    reports: Reports
    streams: list[int]
    non_finite: NonFiniteMask | None


class BehaviorRollout:
    """Acts for one behavior's agents, and turns their steps into fragments and episodes."""

    def __init__(self, first_id: int) -> None:
        """Stream and group ids start at `first_id`, to differ from other workers'."""
        self._streams = count(first_id)
        self._tables: dict[int, AgentTable] = defaultdict(AgentTable)
        self._builder = FragmentBuilder(first_id)
        self._peak_agents = 0
        self._uncounted = 0
        self._slots = Slots(generation=first_id)

    @property
    def steps(self) -> int:
        """How many complete steps wait to be taken."""
        return self._builder.steps

    @property
    def episodes_remaining(self) -> int:
        """How many episodes of an evaluation's quota have yet to end."""
        return self._slots.remaining if isinstance(self._slots, QuotaSlots) else 0

    def set_episode_quota(self, episodes: int) -> None:
        """Report only this many more episodes, divided among the slots, as an evaluation does."""
        if not isinstance(self._slots, QuotaSlots):
            self._slots = QuotaSlots(self._slots.generation)
        self._slots.set_quota(episodes)

    def observe(self, reports: Reports, non_finite: NonFiniteMask | None) -> Request | None:
        """Complete the agents' current steps. Returns a request if they want a decision."""
        table = self._tables[reports.team]
        if non_finite:
            table.end_streams(compress(reports.ids, non_finite.any_value))
        streams = table.streams_of(reports.ids)
        self._builder.add_outcomes(reports, streams)
        if reports.deciding:
            return Request(reports, streams, non_finite)
        statistics = reports.statistics or [None] * len(streams)
        for ending in zip(reports.ids, streams, match_results(reports), statistics, strict=True):
            self._end(reports.team, *ending)
        return None

    def act(self, request: Request, team_policy: TeamPolicy, exchange: int) -> Actions:
        """Choose the agents' actions, and begin their next steps."""
        reports, streams = request.reports, request.streams
        table = self._tables[reports.team]
        memory = table.get_memory(reports.ids, team_policy.memory_size)
        chosen = team_policy.policy.act(reports.observations, reports.allowed, memory)
        if team_policy.memory_size:
            table.set_memory(reports.ids, chosen.memory)
        if team_policy.counted:
            if NO_STREAM in streams:
                streams = [
                    self._begin(reports.team, agent, exchange) if stream == NO_STREAM else stream
                    for agent, stream in zip(reports.ids, streams, strict=True)
                ]
                self._peak_agents = max(self._peak_agents, self._live_agents())
            record = reports, memory, chosen, exchange, team_policy.version
            self._builder.add_decisions(record, streams)
        else:
            table.skip_step(reports.ids)
            self._uncounted += len(streams)
        if request.non_finite:
            table.end_streams(compress(reports.ids, request.non_finite.observation))
        return chosen.actions

    def end_streams(self, request: Request) -> None:
        """End the streams of agents whose episodes were partly missed, and so have no return."""
        self._tables[request.reports.team].end_streams(request.reports.ids)

    def forget_agents(self) -> None:
        """Forget all live agents, after a reset or an engine's end. Complete steps are kept."""
        self._tables.clear()
        self._slots.reset()

    def begin_generation(self) -> None:
        """Note a new curriculum lesson. The episodes under way count for the old one."""
        self._slots.begin_generation()

    def take_fragment(self, quota: int, epoch: int) -> tuple[FragmentInfo, Fragment | None]:
        """Remove up to `quota` steps. Returns their summary, and the fragment if there are any."""
        live = [stream for table in self._tables.values() for stream in table.streams.values()]
        fragment, episodes = self._builder.take(quota, live)
        info = FragmentInfo(
            steps=len(fragment) if fragment else 0,
            episodes=self._slots.release(episodes),
            agents=self._peak_agents,
            grouped=fragment is not None and bool(fragment.groups.any()),
            opponent_steps=self._uncounted,
            epoch=epoch,
            generation=self._slots.generation,
            playing=self._slots.playing,
        )
        self._peak_agents, self._uncounted = len(live), 0
        return info, fragment

    def _live_agents(self) -> int:
        return sum(len(table.streams) for table in self._tables.values())

    def _begin(self, team: int, agent: int, exchange: int) -> int:
        table = self._tables[team]
        if not self._slots.begin((team, agent), agent not in table.unreported, exchange):
            table.unreported.add(agent)
        table.streams[agent] = stream = next(self._streams)
        return stream

    def _end(
        self,
        team: int,
        agent: int,
        stream: int,
        result: float | None,
        statistics: dict[str, float] | None,
    ) -> None:
        table = self._tables[team]
        whole = agent not in table.unreported
        start = self._slots.end((team, agent), whole)
        if whole and start and stream != NO_STREAM:
            self._builder.mark_complete(stream, Ending(start, result, statistics))
        table.release(agent)


def match_results(ends: Reports) -> list[float | None]:
    """Return each agent's match result: the engine's, or else by ML-Agents' rule."""
    if ends.results is not None:
        return list(ends.results.tolist())
    assert ends.truncated is not None
    rewards = ends.rewards if ends.group_rewards is None else ends.rewards + ends.group_rewards
    return [
        None if truncated else _result_by_sign(reward)
        for reward, truncated in zip(rewards.tolist(), ends.truncated.tolist(), strict=True)
    ]


def _result_by_sign(reward: float) -> float:
    if reward > 0:
        return 1.0
    return 0.0 if reward < 0 else 0.5
