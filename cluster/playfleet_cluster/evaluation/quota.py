"""One behavior's quota in an evaluation: what remains for each engine, and what has come in."""

from collections.abc import Sequence
from dataclasses import replace

from playfleet.core.lease import Episode, FragmentInfo, Statistics
from playfleet.rollout.slots import share
from playfleet.runs.metrics.aggregate import MetricAggregator
from playfleet_cluster.reporting.scoring import PATIENCE

UNLIMITED = 2**62


class EvalQuota:
    """One behavior's limit, split evenly among the engines in advance.

    Otherwise fast engines would contribute more than slow ones.
    """

    def __init__(self, limit: int, in_episodes: bool, engines: int) -> None:
        self.limit, self.in_episodes = limit, in_episodes
        self.remaining = [share(limit, engines, engine) for engine in range(engines)]
        self.steps = 0
        self.episodes: list[tuple[int, Episode]] = []  # with their engines
        self.grouped = False
        self.absent_for = [0.0] * engines  # seconds that each has played without a step of it
        self._agents: dict[int, int] = {}

    @property
    def finished(self) -> bool:
        """Whether every engine has played its share."""
        return not any(self.remaining)

    @property
    def silent_slots(self) -> int:
        """How many slots finished no episode within a limit in steps.

        The mean of the others would be biased. As in training, such slots no longer count once the
        others have finished very many.
        """
        heard = {(engine, episode.start.slot) for engine, episode in self.episodes}
        slots = sum(self._agents.values())
        if self.in_episodes or len(self.episodes) > PATIENCE * slots:
            return 0
        return max(0, slots - len(heard))

    def shown_by(self, engine: int) -> bool:
        """Whether this engine has played the behavior at all."""
        return engine in self._agents

    def count(self, engine: int, info: FragmentInfo) -> FragmentInfo:
        """Count a fragment, and return the part of it that fits the engine's share."""
        remaining = self.remaining[engine]
        if self.in_episodes:
            episodes = info.episodes[:remaining]
            info = replace(info, episodes=episodes, steps=sum(e.length for e in episodes))
        elif info.steps > remaining:
            info = info.head(remaining)
        self.remaining[engine] -= len(info.episodes) if self.in_episodes else info.steps
        self.steps += info.steps
        self.episodes += [(engine, episode) for episode in info.episodes]
        self.grouped |= info.grouped
        self._agents[engine] = max(self._agents.get(engine, 0), info.agents)
        self.absent_for[engine] = 0.0
        return info

    def reassign(self, engine: int, recipients: Sequence[int]) -> None:
        """Split what remains of one engine's share among others."""
        left, self.remaining[engine] = self.remaining[engine], 0
        for position, recipient in enumerate(recipients):
            self.remaining[recipient] += share(left, len(recipients), position)


class GameStatistics:
    """Aggregates the game's own statistics over a whole evaluation."""

    def __init__(self) -> None:
        self._whole = MetricAggregator(UNLIMITED, 0)
        self._whole.advance(1)

    def add(self, statistics: Statistics) -> None:
        """Add values, each to be aggregated in the way that the game asks for."""
        for (tag, aggregation), values in statistics.items():
            self._whole.add(tag, values, aggregation)

    def close(self) -> dict[str, float]:
        """Return one number for each tag."""
        periods = self._whole.take(final=True)
        return dict(sorted(periods[0].scalars.items())) if periods else {}
