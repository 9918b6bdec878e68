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
from playfleet_cluster.reporting.run_logger import RunLogger
from playfleet_cluster.termination import RunResult
from playfleet_cluster.training.preflight import RunPlan
from playfleet_cluster.training.state import PendingRollout, TrainingState
from playfleet_cluster.workers import scheduler


class LockstepState(TrainingState):
    def __init__(self, start: RunPlan, books: RunLogger) -> None:
        super().__init__(start, books)
        self._reported: list[PendingRollout] = []
        self._announced: list[tuple[BehaviorSpec, int, int]] = []

    def plan(
        self, paces: Sequence[scheduler.Throughput], everyone: bool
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

    def can_play(self, pace: scheduler.Throughput) -> bool:
        return True  # a round waits for its weights as a whole

    def lease(self, behaviors: set[str], quotas: Mapping[str, int]) -> Lease[Any]:
        return replace(super().lease(behaviors, quotas), exchanges=scheduler.ROUND_EXCHANGES)

    def register_behavior(self, spec: BehaviorSpec, team: int, engine: int) -> None:
        self._announced.append((spec, team, engine))

    def deliver(self, arrival: PendingRollout) -> None:
        if self.result:
            self.cancel_lease(arrival.lease.id)
        else:
            self._reported.append(arrival)

    def end(self, result: RunResult) -> None:
        """How far the open round has come is a matter of timing, so none of it is learned."""
        while self._reported:
            self.cancel_lease(self._reported.pop().lease.id)
        super().end(result)

    def _learner_is_through(self) -> bool:
        joined = all(behavior.weights is not None for behavior in self.behaviors.values())
        return joined and not self.pending and not self.update_due(partial=False)

    def _close_round(self) -> None:
        reported, announced = self._reported, self._announced
        self._reported, self._announced = [], []
        for arrival in sorted(reported, key=lambda arrival: arrival.engine):
            super().deliver(arrival)
        for spec, team, engine in sorted(announced, key=lambda newcomer: newcomer[2]):
            super().register_behavior(spec, team, engine)
        self.changed()
