"""One behavior's account in an evaluation: what each engine owes, and what has come in. Pure."""

from collections.abc import Sequence
from dataclasses import replace

from playfleet.core.lease import Delivery, Episode, Statistics
from playfleet.rollout.slots import share
from playfleet.runs.periods import Periods

UNLIMITED = 2**62


class Tally:
    """The limit is split before anything is played, so a fast engine adds no more than a slow."""

    def __init__(self, limit: int, in_episodes: bool, engines: int) -> None:
        self.limit, self.in_episodes = limit, in_episodes
        self.owed = [share(limit, engines, engine) for engine in range(engines)]
        self.steps = 0
        self.episodes: list[tuple[int, Episode]] = []  # with their engines
        self.grouped = False
        self._agents: dict[int, int] = {}

    @property
    def finished(self) -> bool:
        return not any(self.owed)

    @property
    def silent_slots(self) -> int:
        """Those whose first episode outlasted a limit in steps, and is missing from the mean."""
        heard = {(engine, episode.slot) for engine, episode in self.episodes}
        silent = max(0, sum(self._agents.values()) - len(heard))
        return 0 if self.in_episodes else silent

    def order(self, engine: int) -> tuple[int, int]:
        """The most steps, and the most episodes, that this engine is to deliver."""
        owed = self.owed[engine]
        return (UNLIMITED, owed) if self.in_episodes else (owed, UNLIMITED)

    def enter(self, engine: int, delivery: Delivery) -> Delivery:
        """Returns the part that counts. A game that delivers whole batches sends too much."""
        most_steps, most_episodes = self.order(engine)
        steps = min(delivery.steps, most_steps)
        episodes = delivery.head(steps).episodes[:most_episodes]
        if self.in_episodes:
            steps = sum(episode.length for episode in episodes)
        self.owed[engine] -= len(episodes) if self.in_episodes else steps
        self.steps += steps
        self.episodes += [(engine, episode) for episode in episodes]
        self.grouped |= delivery.grouped
        self._agents[engine] = max(self._agents.get(engine, 0), delivery.agents)
        return replace(delivery, steps=steps, episodes=episodes)

    def hand_over(self, engine: int, heirs: Sequence[int]) -> None:
        left, self.owed[engine] = self.owed[engine], 0
        for position, heir in enumerate(heirs):
            self.owed[heir] += share(left, len(heirs), position)


class GameStatistics:
    """The game's own, each made one number in the way that the game asks for."""

    def __init__(self) -> None:
        self._whole = Periods(UNLIMITED, 0)
        self._whole.advance(1)

    def add(self, statistics: Statistics) -> None:
        for (tag, aggregation), values in statistics.items():
            self._whole.add(tag, values, aggregation)

    def close(self) -> dict[str, float]:
        periods = self._whole.take(final=True)
        return dict(sorted(periods[0].scalars.items())) if periods else {}
