"""One policy on one game: the workload of an evaluation."""

import itertools
import logging
import time
from collections.abc import Sequence
from typing import Any

from playfleet.core.errors import PlayfleetError
from playfleet.core.lease import EnvConfig, Lease
from playfleet.core.specs import BehaviorSpec
from playfleet.runs.names import file_name
from playfleet_cluster.evaluation.quota import UNLIMITED, EvalQuota, GameStatistics
from playfleet_cluster.evaluation.tasks import EvalTask
from playfleet_cluster.reporting.run_logger import RunLogger
from playfleet_cluster.runtime.connect import put
from playfleet_cluster.termination import RunResult
from playfleet_cluster.workers import scheduler
from playfleet_cluster.workers.phase import EnginePhase
from playfleet_cluster.workers.workload import ManagedEngine, PendingRollout, Workload

log = logging.getLogger(__name__)

PROGRESS_SECONDS = 10
PLACEMENT_SECONDS = 30  # an engine that a cluster has no room for then leaves its share to others
ABSENCE_SECONDS = 10  # so does one that has played this long without showing a behavior


class Evaluation(Workload):
    """Plays a fixed policy until every behavior seen so far has reached its limit."""

    def __init__(self, task: EvalTask, logger: RunLogger, recorded: bool) -> None:
        """If it is `recorded`, the logger gets its episodes and statistics as it does a run's."""
        super().__init__(task.settings, task.build, logger)
        self.task, self._recorded = task, recorded
        self.quotas: dict[str, EvalQuota] = {}
        self.statistics = GameStatistics()
        self._env_config = EnvConfig(task.parameters)
        self._weights: dict[str, Any] = {}  # references
        self._whole_batches = False  # the game delivers them as seldom as it likes
        self._lease_ids = itertools.count(1)
        self._placed_at: dict[int, float] = {}
        self._seconds = 0

    @property
    def env_config(self) -> EnvConfig:
        """The task's parameters, which never change."""
        return self._env_config

    def next_leases(self, engines: Sequence[ManagedEngine]) -> list[tuple[int, Lease[Any]]]:
        """Give each idle engine one lease, for all that remains of its share."""
        if self.quotas and all(quota.finished for quota in self.quotas.values()):
            self._name_omissions()
            self.end(RunResult("finished", 0))
            return []
        self._reassign_quotas(engines)
        leases = []
        for engine in engines:
            known = engine.throughput.behaviors
            has_share = any(quota.remaining[engine.index] for quota in self.quotas.values())
            is_idle = engine.phase.takes_leases and not engine.throughput.leases
            if is_idle and (has_share or not known):
                leases.append((engine.index, self._lease(engine.index, known)))
        return leases

    def register_behavior(self, spec: BehaviorSpec, team: int, engine: int) -> None:
        """Load the behavior's policy and open its quota, or fail if the policy does not fit."""
        try:
            settings, episodes = self.settings.behavior(spec.name), self.task.episodes
            weights = self.task.policy.weights(spec, self.task.deterministic(spec.name))
        except PlayfleetError as error:  # not raised, so that the games are asked to quit
            self.end(RunResult.failure(error))
            return
        if spec.name not in self.quotas and not self.result:
            limit, engines = episodes or settings.max_steps, self.settings.env_settings.num_envs
            self.quotas[spec.name] = EvalQuota(limit, bool(episodes), engines)
            self._whole_batches |= spec.own is not None
            self._weights[spec.name] = put(weights)
            if self._recorded:
                self.logger.open(spec.name, 0, settings)

    def deliver(self, rollout: PendingRollout) -> None:
        """Count a lease's episodes. Its fragments are dropped, since nothing learns from them."""
        engine = rollout.engine
        for quota in self.quotas.values():
            if quota.remaining[engine] and not self._whole_batches:
                quota.absent_for[engine] += rollout.seconds
        infos = {name: i for name, i in rollout.fragment_infos.items() if i.steps or i.episodes}
        for name, info in infos.items():
            before = self.quotas[name].steps
            counted = self.quotas[name].count(engine, info)
            if self._recorded:
                self.logger.add_steps(name, before, engine, counted, {})
        if infos:  # until then, the worker's manager holds on to the statistics
            self.statistics.add(rollout.statistics)
            self.logger.add_game_statistics(rollout.statistics)

    def cancel_lease(self, lease: int) -> None:
        """Do nothing: a lease reserves nothing, so its engine's share is still whole."""

    def mark_node_lost(self, engine: int) -> None:
        """Do nothing, since no fragment is ever fetched."""

    def game_stopped(self) -> None:
        """Wait for the next Play."""
        log.info("The game was stopped. Press Play to go on, or Ctrl-C to end.")

    def game_paused(self) -> None:
        """Say so, and wait on."""
        seconds = self.settings.hang_timeout
        log.warning("The game has been silent for %g s. Is it paused?", seconds)

    def game_changed(self) -> None:
        """Fail, since the results would mix two games."""
        message = "The build changed during the evaluation, which would mix two games. Repeat it."
        self.end(RunResult.failure(PlayfleetError(message)))

    def every_second(self) -> None:
        """Show the progress now and then, and have the shares looked at again."""
        self._seconds += 1
        self.changed()
        if self._seconds % PROGRESS_SECONDS == 0 and not self._recorded:
            for name, quota in self.quotas.items():
                unit = "episodes" if quota.in_episodes else "steps"
                done = quota.limit - sum(quota.remaining)
                log.info("%s: %d of %d %s.", name, done, quota.limit, unit)

    def _lease(self, engine: int, behaviors: set[str]) -> Lease[Any]:
        shares = {name: quota.remaining[engine] for name, quota in self.quotas.items()}
        wanted = {name: shares[name] for name in behaviors if shares.get(name)}
        return Lease(
            id=next(self._lease_ids),
            weights={name: self._weights[name] for name in behaviors},
            quotas=dict.fromkeys(wanted, UNLIMITED) if self.task.episodes else wanted,
            episodes=wanted if self.task.episodes else {},
            evaluating=True,
            seconds=scheduler.deadline(self.settings.env_settings.num_envs),
            env_config=self._env_config,
        )

    def _reassign_quotas(self, engines: Sequence[ManagedEngine]) -> None:
        """Give the shares of engines that have retired, or found no node, to those that play."""
        now, on_a_cluster = time.monotonic(), bool(self.settings.fleet_settings.address)
        playing = [engine.index for engine in engines if engine.phase.takes_leases]
        for engine in engines:
            if not (engine.phase is EnginePhase.UNPLACED and playing and on_a_cluster):
                self._placed_at[engine.index] = now
            stuck = now - self._placed_at.setdefault(engine.index, now) > PLACEMENT_SECONDS
            if playing and (engine.phase is EnginePhase.RETIRED or stuck):
                for quota in self.quotas.values():
                    quota.reassign(engine.index, playing)
        for name, quota in self.quotas.items():
            self._reassign_absent(name, quota, playing)

    def _reassign_absent(self, name: str, quota: EvalQuota, playing: list[int]) -> None:
        """Move the shares of engines that never show a behavior, as when a seed picks the scene."""
        absent = [engine for engine in playing if quota.absent_for[engine] > ABSENCE_SECONDS]
        showing = [engine for engine in playing if quota.shown_by(engine) and engine not in absent]
        for engine in (engine for engine in absent if quota.remaining[engine]):
            if showing:
                log.info("Engine %d shows no agent of %s, so others take its share.", engine, name)
                quota.reassign(engine, showing)
            elif quota.absent_for[engine] > self.settings.hang_timeout:
                raise PlayfleetError(
                    f"No engine has shown an agent of {name} for {quota.absent_for[engine]:.0f} s. "
                    "If they come back so seldom, raise --hang-timeout; otherwise lower the limit."
                )

    def _name_omissions(self) -> None:
        """Say what the numbers leave out."""
        policy = self.task.policy
        if len(policy.networks) > 1:
            for name in sorted(policy.networks.keys() - set(map(file_name, self.quotas))):
                log.warning("%s has %s, but no agent had it in time.", policy.name, name)
        for name, quota in self.quotas.items():
            if quota.silent_slots:
                log.warning(
                    "%s has no score: %d agents finished no episode within the steps, so a mean "
                    "would hold only short ones. Give more steps, or use "
                    "`playfleet eval --episodes`.",
                    *(name, quota.silent_slots),
                )
