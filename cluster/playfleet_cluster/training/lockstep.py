"""A reproducible run: one whose every decision is made while nothing else is under way.

Each worker plays one lease a round. What they report is held back until all have reported and the
learner is through with the round before. It then takes effect in the workers' order, and the next
round is granted at once, so the games play while the learner learns.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from playfleet.core.lease import Lease
from playfleet.core.specs import BehaviorSpec
from playfleet_cluster.reporting.run_logger import Books
from playfleet_cluster.termination import Ending
from playfleet_cluster.training.preflight import Start
from playfleet_cluster.training.state import Arrival, Run
from playfleet_cluster.workers import scheduler


class Rounds(Run):
    def __init__(self, start: Start, books: Books) -> None:
        super().__init__(start, books)
        self._reported: list[Arrival] = []
        self._announced: list[tuple[BehaviorSpec, int, int]] = []

    def plan(
        self, paces: Sequence[scheduler.Pace], everyone: bool
    ) -> list[tuple[int, dict[str, int]]]:
        if not everyone or any(pace.leases for pace in paces) or not self._learner_is_through():
            return []
        if self.target_met:  # the run ends once that is saved, however long it takes
            return []
        if self._reported or self._announced:
            self._close_round()
        if not self.wants_play or any(b.weights is None for b in self.behaviors.values()):
            return []
        return scheduler.plan_round(paces, *self.demand(paces))

    def can_play(self, pace: scheduler.Pace) -> bool:
        return True  # a round waits for its weights as a whole

    def lease(self, behaviors: set[str], quotas: Mapping[str, int]) -> Lease[Any]:
        return replace(super().lease(behaviors, quotas), exchanges=scheduler.ROUND_EXCHANGES)

    def meet(self, spec: BehaviorSpec, team: int, engine: int) -> None:
        self._announced.append((spec, team, engine))

    def deliver(self, arrival: Arrival) -> None:
        if self.ending:
            self.lose(arrival.lease.id)
        else:
            self._reported.append(arrival)

    def end(self, ending: Ending) -> None:
        """How far the open round has come is a matter of timing, so none of it is learned."""
        while self._reported:
            self.lose(self._reported.pop().lease.id)
        super().end(ending)

    def _learner_is_through(self) -> bool:
        joined = all(behavior.weights is not None for behavior in self.behaviors.values())
        return joined and not self.arrivals and not self.update_due(partial=False)

    def _close_round(self) -> None:
        reported, announced = self._reported, self._announced
        self._reported, self._announced = [], []
        for arrival in sorted(reported, key=lambda arrival: arrival.engine):
            super().deliver(arrival)
        for spec, team, engine in sorted(announced, key=lambda newcomer: newcomer[2]):
            super().meet(spec, team, engine)
        self.changed()
