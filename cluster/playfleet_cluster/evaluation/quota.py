"""One behavior's account in an evaluation: what each engine owes, and what has come in. Pure."""

from collections.abc import Sequence
from dataclasses import replace

from playfleet.core.lease import Episode, FragmentInfo, Statistics
from playfleet.rollout.slots import share
from playfleet.runs.metrics.aggregate import MetricAggregator
from playfleet_cluster.reporting.scoring import PATIENCE

UNLIMITED = 2**62


class EvalQuota:
    """The limit is split before anything is played, so a fast engine adds no more than a slow."""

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
        return not any(self.remaining)

    @property
    def silent_slots(self) -> int:
        """Those whose first episode outlasted a limit in steps. The others' mean would be biased.

        As in training, slots are no longer waited for once the others have finished very many.
        """
        heard = {(engine, episode.start.slot) for engine, episode in self.episodes}
        slots = sum(self._agents.values())
        if self.in_episodes or len(self.episodes) > PATIENCE * slots:
            return 0
        return max(0, slots - len(heard))

    def shown_by(self, engine: int) -> bool:
        return engine in self._agents

    def count(self, engine: int, delivery: FragmentInfo) -> FragmentInfo:
        """Returns the part that counts. A game that delivers whole batches sends too much."""
        remaining = self.remaining[engine]
        if self.in_episodes:
            episodes = delivery.episodes[:remaining]
            delivery = replace(delivery, episodes=episodes, steps=sum(e.length for e in episodes))
        elif delivery.steps > remaining:
            delivery = delivery.head(remaining)
        self.remaining[engine] -= len(delivery.episodes) if self.in_episodes else delivery.steps
        self.steps += delivery.steps
        self.episodes += [(engine, episode) for episode in delivery.episodes]
        self.grouped |= delivery.grouped
        self._agents[engine] = max(self._agents.get(engine, 0), delivery.agents)
        self.absent_for[engine] = 0.0
        return delivery

    def reassign(self, engine: int, recipients: Sequence[int]) -> None:
        left, self.remaining[engine] = self.remaining[engine], 0
        for position, heir in enumerate(recipients):
            self.remaining[heir] += share(left, len(recipients), position)


class GameStatistics:
    """The game's own, each made one number in the way that the game asks for."""

    def __init__(self) -> None:
        self._whole = MetricAggregator(UNLIMITED, 0)
        self._whole.advance(1)

    def add(self, statistics: Statistics) -> None:
        for (tag, aggregation), values in statistics.items():
            self._whole.add(tag, values, aggregation)

    def close(self) -> dict[str, float]:
        periods = self._whole.take(final=True)
        return dict(sorted(periods[0].scalars.items())) if periods else {}
