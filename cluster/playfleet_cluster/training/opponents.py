"""Self-play's past policies: how the learner fares against each, and which to draw."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from statistics import fmean

RECENT_MATCHES = 200  # older results fade
FADING = 0.8  # of a record, with each new snapshot: the learner that set it has changed since
LEAST_MATCHES = 30  # that a defeat is judged by
LEAST_PRIORITY = 0.01  # so that an opponent which was easy is still checked now and then


@dataclass(slots=True)
class Record:
    """The learner's recent results against one opponent, as one team."""

    matches: float = 0.0
    points: float = 0.0  # 1 for a win, and 0.5 for a draw

    @property
    def score(self) -> float:
        """Its points for each match, with two draws added so that no record means an even one."""
        return (self.points + 1) / (self.matches + 2)

    def add(self, result: float) -> None:
        """Count a match."""
        if self.matches >= RECENT_MATCHES:
            self.fade(1 - 1 / RECENT_MATCHES)
        self.matches, self.points = self.matches + 1, self.points + result

    def fade(self, factor: float) -> None:
        """Make the matches so far count for less."""
        self.matches, self.points = factor * self.matches, factor * self.points


@dataclass(slots=True)
class RatedPolicy:
    """A policy and its rating. The latest one has no graph, since the learner holds it."""

    elo: float
    graph: bytes = b""
    number: int = 0  # snapshots count from 1
    records: dict[int | None, Record] = field(default_factory=dict)  # by the learner's team
    draws_owed: float = 0.0  # see `draw_evenly`

    def priority(self, team: int | None) -> float:
        """Its weight in a draw: prioritized fictitious self-play (Vinyals et al. 2019)."""
        return max((1 - self.records.get(team, Record()).score) ** 2, LEAST_PRIORITY)

    def beats_the_learner(self, teams: int) -> bool:
        """Whether it has lately won beyond noise. Each of the sides weighs the same."""
        records = [each for each in self.records.values() if each.matches >= LEAST_MATCHES]
        if len(records) < teams:
            return False
        error = 0.5 * math.sqrt(sum(1 / each.matches for each in records)) / len(records)
        return fmean(each.score for each in records) < 0.5 - 2 * error


def draw_evenly(policies: Sequence[RatedPolicy], weights: Sequence[float]) -> RatedPolicy:
    """Draw the policy that is furthest behind its share: a smooth weighted round robin.

    An update meets only a few opponents. Independent draws often give it a lopsided few, and the
    learner then chases those around the circle that the pool is there to prevent.
    """
    total = sum(weights)
    for policy, weight in zip(policies, weights, strict=True):
        policy.draws_owed += weight / total
    drawn = max(policies, key=lambda policy: policy.draws_owed)
    drawn.draws_owed -= 1
    return drawn
