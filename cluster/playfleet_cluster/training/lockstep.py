"""`--reproducible`: training in rounds, so that no decision depends on timing."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from playfleet.core.lease import Lease
from playfleet.core.specs import BehaviorSpec
from playfleet_cluster.reporting.run_logger import RunLogger
from playfleet_cluster.termination import RunResult
from playfleet_cluster.training.preflight import RunPlan
from playfleet_cluster.training.state import TrainingState
from playfleet_cluster.workers import scheduler
from playfleet_cluster.workers.scheduler import Throughput
from playfleet_cluster.workers.workload import PendingRollout


class LockstepState(TrainingState):
    """A training state in which each worker plays one lease a round.

    What the workers report is held back until all have reported, and the learner is done with the
    round before. It then takes effect in the workers' order, and the next round is granted at
    once, so the games play while the learner learns.
    """

    lockstep = True

    def __init__(self, run_plan: RunPlan, logger: RunLogger) -> None:
        super().__init__(run_plan, logger)
        self._reported: list[PendingRollout] = []
        self._announced: list[tuple[BehaviorSpec, int, int]] = []  # with the team and the engine

    def plan(
        self, throughputs: Sequence[Throughput], everyone: bool
    ) -> list[tuple[int, dict[str, int]]]:
        """Close the round and plan the next, once every worker and the learner are idle."""
        if not everyone or any(each.leases for each in throughputs) or not self._learner_is_idle():
            return []
        if self.target_met:  # the run ends once that is saved, however long it takes
            return []
        if self._reported or self._announced:
            self._close_round()
        if not self.wants_play or self.new_behaviors:
            return []
        return scheduler.plan_round(throughputs, *self._demand(throughputs))

    def can_play(self, throughput: Throughput) -> bool:
        """Always, since a round waits for its weights as a whole."""
        return True

    def lease(self, behaviors: set[str], quotas: Mapping[str, int]) -> Lease[Any]:
        """A lease that is limited in exchanges, where the usual one is limited in time."""
        return replace(super().lease(behaviors, quotas), exchanges=scheduler.ROUND_EXCHANGES)

    def register_behavior(self, spec: BehaviorSpec, team: int, engine: int) -> None:
        """Hold the announcement back until the round closes."""
        self._announced.append((spec, team, engine))

    def deliver(self, rollout: PendingRollout) -> None:
        """Hold the fragments back until the round closes."""
        if self.result:
            self.cancel_lease(rollout.lease.id)
        else:
            self._reported.append(rollout)

    def end(self, result: RunResult) -> None:
        """End, and drop the open round, because how far it has come depends on timing."""
        while self._reported:
            self.cancel_lease(self._reported.pop().lease.id)
        super().end(result)

    def _learner_is_idle(self) -> bool:
        return not (self.new_behaviors or self.pending or self.update_due(partial=False))

    def _close_round(self) -> None:
        reported, announced = self._reported, self._announced
        self._reported, self._announced = [], []
        for rollout in sorted(reported, key=lambda rollout: rollout.engine):
            super().deliver(rollout)
        for spec, team, engine in sorted(announced, key=lambda announcement: announcement[2]):
            super().register_behavior(spec, team, engine)
        self.changed()
