"""One leg of a match: the workload in which two policies each keep one side of the game."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from playfleet.core.errors import PlayfleetError
from playfleet.core.lease import MATCH, Lease
from playfleet.core.specs import BehaviorSpec
from playfleet_cluster.evaluation.quota import EvalQuota
from playfleet_cluster.evaluation.runner import Evaluation
from playfleet_cluster.evaluation.tasks import EvalTask
from playfleet_cluster.reporting.run_logger import RunLogger
from playfleet_cluster.runtime.connect import put
from playfleet_cluster.termination import RunResult
from playfleet_cluster.workers.workload import ManagedEngine


class MatchLeg(Evaluation):
    """The task's policy plays the first side, and its opponent every other team.

    The first side is the team that an engine shows first; of several, the one with the lowest
    number. A behavior without `self_play` takes no side, and is played by the task's policy.
    """

    def __init__(self, task: EvalTask, logger: RunLogger) -> None:
        super().__init__(task, logger, recorded=False)
        self._opponents: dict[str, Any] = {}  # references
        self._teams: dict[int, set[int]] = {}  # by engine
        self._first_sides: dict[int, int] = {}  # by engine

    def next_leases(self, engines: Sequence[ManagedEngine]) -> list[tuple[int, Lease[Any]]]:
        """Give each idle engine the rest of its share, unless the game has shown no opponent."""
        teams = {team for each in self._teams.values() for team in each}
        if self.quotas and self.quotas[MATCH].episodes and len(teams) < 2:
            raise PlayfleetError(
                "A match needs two teams, and a whole game has passed with only one. Give the "
                "opponents another team id, or compare the policies with `playfleet eval`."
            )
        return super().next_leases(engines)

    def register_behavior(self, spec: BehaviorSpec, team: int, engine: int) -> None:
        """Load both policies for the behavior, or fail if one does not fit."""
        task, settings = self.task, self.settings.behavior(spec.name)
        assert task.opponent and task.episodes
        if spec.name not in self._weights:
            deterministic = settings.network_settings.deterministic
            try:
                own, other = (p.weights(spec, deterministic) for p in (task.policy, task.opponent))
            except PlayfleetError as error:  # not raised, so that the games are asked to quit
                hint = "Sides are swapped, so each policy must be able to play every behavior."
                self.end(RunResult.failure(PlayfleetError(f"{error} {hint}")))
                return
            self._weights[spec.name] = put(own)
            if settings.self_play:
                self._opponents[spec.name] = put(other)
        if settings.self_play:
            self._teams.setdefault(engine, set()).add(team)
        if not self.quotas:
            engines = self.settings.env_settings.num_envs
            self.quotas[MATCH] = EvalQuota(task.episodes, True, engines)

    def _lease(self, engine: int, behaviors: set[str]) -> Lease[Any]:
        if engine in self._teams:
            self._first_sides.setdefault(engine, min(self._teams[engine]))
        return replace(
            super()._lease(engine, behaviors),
            opponents={name: self._opponents[name] for name in behaviors & self._opponents.keys()},
            learning_team=self._first_sides.get(engine),
            games=self.quotas[MATCH].remaining[engine] if self.quotas else 0,
        )

    def _name_omissions(self) -> None:
        """A match leaves nothing out."""
