"""Runs one rollout worker and its engine, and restarts either when it fails."""

import asyncio
import itertools
import logging
import time
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from playfleet.core.engine import EngineState, EngineStatus
from playfleet.core.incident import Incident, Kind
from playfleet.core.lease import Lease, RolloutResult, Statistics
from playfleet.engines import runs_in_worker
from playfleet.engines.launch import Launch
from playfleet.runs.summary import EngineSummary, IncidentSummary
from playfleet_actors.worker import RolloutWorker
from playfleet_cluster.runtime.actor import (
    START_SECONDS,
    ActorLost,
    MonitoredActor,
    NodeLost,
    Unreachable,
)
from playfleet_cluster.runtime.placement import GRACE_SECONDS, ActorPlacer
from playfleet_cluster.workers import scheduler
from playfleet_cluster.workers.build_sync import BuildSync
from playfleet_cluster.workers.phase import EnginePhase
from playfleet_cluster.workers.restarts import GiveUp, RestartPolicy, recycle_reason
from playfleet_cluster.workers.scheduler import Throughput
from playfleet_cluster.workers.workload import PendingRollout, Workload

log = logging.getLogger(__name__)

SEED_STRIDE = 1_000_003  # between an engine's attempts, so that a restart does not replay a crash
# A busy or an idle worker is left alone for so many of `scheduler.round_seconds`. In a large fleet,
# heartbeats would otherwise outnumber the leases.
QUIET_ROUNDS, QUIET_IDLE_ROUNDS = 2, 10


class EngineRetired(Exception):
    """An engine will not be restarted again. The message says why."""


@dataclass(slots=True)
class _Attempt:
    """One engine process, from its launch to its end."""

    revision: int = 0  # of the build that it runs
    steps: int = 0
    status: EngineStatus = field(default_factory=lambda: EngineStatus(EngineState.STARTING))
    fault: Incident | None = None
    planned_restart: bool = False


class _Call(NamedTuple):
    """A lease that is out, with the references that the worker will answer in."""

    lease: Lease[Any]
    result: Any
    fragments: Any


class WorkerManager:
    """Keeps one engine of the fleet running, in a rollout worker of its own."""

    def __init__(
        self,
        index: int,
        workload: Workload,
        placer: ActorPlacer,
        build_sync: BuildSync,
        serials: Iterator[int],
    ) -> None:
        """`serials` is shared by the pool, and gives every worker a number of its own."""
        self.index = index
        self.phase = EnginePhase.UNPLACED
        self.throughput = Throughput()
        self._workload, self._logger, self._placer = workload, workload.logger, placer
        self._build_sync, self._serials = build_sync, serials
        self._worker: MonitoredActor | None = None
        self._attempt, self._launches = _Attempt(), itertools.count()
        self._calls: deque[_Call] = deque()
        self._woken = asyncio.Event()
        self._statistics: Statistics = {}  # the game's own, held until steps come with them
        self._unrecovered: list[IncidentSummary] = []
        self._build_check_due = False
        env = workload.settings.env_settings
        self._round_seconds = scheduler.round_seconds(env.num_envs)
        self._worker_restarts = RestartPolicy()
        self._engine_restarts = RestartPolicy(
            env.max_lifetime_restarts, env.restarts_rate_limit_n, env.restarts_rate_limit_period_s
        )

    async def run(self) -> None:
        """Run one engine after another until the workload ends. Raises EngineRetired."""
        try:
            while not self._workload.result:
                try:
                    fault = await self._run_engine()
                except ActorLost as lost:
                    fault = self._on_worker_lost(lost)
                if fault:
                    await self._recover_from(fault)
        finally:
            self._stop_worker()

    def submit(self, lease: Lease[Any]) -> None:
        """Send the worker a lease. It waits there behind any that are out already."""
        assert self._worker
        self._calls.append(_Call(lease, *self._worker.actor.collect.remote(lease)))
        self.throughput.leases, self.throughput.last_lease = len(self._calls), lease.id
        self.wake()

    def wake(self) -> None:
        """Have an idle manager look at its leases and at the workload again."""
        self._woken.set()

    def summary(self) -> EngineSummary:
        """This engine's entry in the run's summary."""
        return EngineSummary(
            state=self.phase.value,
            pid=self._attempt.status.pid if self.phase.has_game else None,
            worker_pid=self._worker.location.pid if self._worker else None,
        )

    # Faults. Every one becomes an Incident, and reaches its restart through `_recover_from`.

    async def _recover_from(self, fault: Incident) -> None:
        """Record a fault and wait out the back-off, after which `run` launches again.

        Raises EngineRetired if the restart policy gives up.
        """
        self._unrecovered.append(self._logger.incident(fault))
        engine_failed = fault.kind is not Kind.WORKER_LOST
        policy = self._engine_restarts if engine_failed else self._worker_restarts
        decision = policy.decide(time.monotonic(), made_progress=self._attempt.steps > 0)
        if isinstance(decision, GiveUp):
            self.phase = EnginePhase.RETIRED
            raise EngineRetired(f"{fault.message} It is not restarted: {decision.reason}.")
        self._attempt.steps = 0  # so that a fault before the next launch counts as no progress
        await asyncio.sleep(decision.delay)
        if not self._workload.result:
            self._logger.count_restart(engine=engine_failed, worker=self._worker is None)

    def _on_worker_lost(self, lost: ActorLost) -> Incident:
        """Clear up after a lost worker, and classify the fault.

        It is the engine's if the game ran inside the worker, unless the whole node is gone.
        """
        if isinstance(lost, Unreachable):
            self._workload.mark_node_lost(self.index)
        self._stop_worker(lost)
        self.phase = EnginePhase.DOWN
        if runs_in_worker(self._workload.settings) and not isinstance(lost, NodeLost):
            kind = Kind.ENGINE_CRASH if lost.died else Kind.ENGINE_HANG
            message = f"Engine {self.index} {lost}, and with it the worker that it runs in."
            return Incident(kind, message, lost.evidence)
        message = f"The worker of engine {self.index} {lost}."
        return Incident(Kind.WORKER_LOST, message, lost.evidence)

    def _stop_worker(self, lost: ActorLost | None = None) -> None:
        """Kill the worker, and give the leases that it held back to the workload."""
        if self._worker:
            self._placer.stop(self._worker, lost)
        self._worker = None
        while self._calls:
            self._workload.cancel_lease(self._calls.pop().lease.id)
        self.throughput.leases = 0
        if self.phase is not EnginePhase.RETIRED:
            self.phase = EnginePhase.DOWN
        self._workload.changed()

    # One attempt: launch the game, collect from it, close it.

    async def _run_engine(self) -> Incident | None:
        """Run one engine process to its end. Returns the fault that ended it, if any."""
        worker = await self._launch()
        attempt, workload = self._attempt, self._workload
        while self._calls or (self.phase.takes_leases and not workload.result):
            if self._calls:
                call, quiet = self._calls[0].result, QUIET_ROUNDS * self._round_seconds
                self._on_result(await worker.wait(call, self._call_timeout, quiet=quiet))
            else:
                await worker.idle(until=self._woken, quiet=QUIET_IDLE_ROUNDS * self._round_seconds)
                self._woken.clear()
        await self._close(worker)
        if attempt.planned_restart and not attempt.fault:
            self._logger.count_recycled()
        elif not attempt.fault and not workload.result:
            workload.game_stopped()
        return attempt.fault

    async def _launch(self) -> MonitoredActor:
        """Launch the game with the present build, in a new worker if need be."""
        workload, build_sync = self._workload, self._build_sync
        await self._check_build()
        if self._attempt.revision != build_sync.revision and runs_in_worker(workload.settings):
            self._stop_worker()  # it has imported the old code
        if self._worker is None:  # at the start, and after a worker was lost
            self._worker = await self._start_worker()
        worker = self._worker

        self.phase, self._attempt = EnginePhase.PREPARING, _Attempt(build_sync.revision)
        self._build_check_due = True
        settings = await build_sync.settings_for(worker)
        seed = settings.env_settings.seed + self.index + SEED_STRIDE * next(self._launches)
        config, logs = workload.env_config, self._logger.folder.logs.absolute()
        launch = Launch(settings, self.index, seed % 2**31, logs, config.parameters)

        self.phase = EnginePhase.LAUNCHING
        call = worker.actor.start_engine.remote(launch, config, build_sync.plugins)
        self._attempt.fault = await worker.wait(call, self._launch_timeout, starting=True)
        self.phase = EnginePhase.CLOSING if self._attempt.fault else EnginePhase.STARTING
        workload.changed()
        return worker

    async def _check_build(self) -> None:
        """Look for a changed build before a restart, unless the restart is to catch up with one.

        So a fleet that starts or catches up does not walk the build for each engine, and a game
        that writes into its own data cannot keep the engines restarting one another.
        """
        due, self._build_check_due = self._build_check_due, False
        if due and await self._build_sync.build_has_changed():
            self._workload.game_changed()

    async def _start_worker(self) -> MonitoredActor:
        self.phase, serial = EnginePhase.UNPLACED, next(self._serials)
        seed = [self._workload.settings.env_settings.seed, serial, *self._workload.seed_suffix]
        return await self._placer.start_worker(RolloutWorker, self.index, serial, seed)

    async def _close(self, worker: MonitoredActor) -> None:
        self.phase = EnginePhase.CLOSING
        call = worker.actor.stop_engine.remote(self._workload.final_weights)
        last_logs, incident = await worker.wait(call, self._call_timeout)
        self._build_sync.store_logs(last_logs)
        if incident:
            self._logger.incident(incident)
        self.phase = EnginePhase.DOWN

    # What a worker answers to a lease.

    def _on_result(self, result: RolloutResult) -> None:
        """Pass on the answer to the oldest lease, and follow the engine's state."""
        call, attempt, workload = self._calls.popleft(), self._attempt, self._workload
        self.throughput.leases = len(self._calls)
        if attempt.steps:  # until then, the worker was waiting for the run to start
            self._logger.times.worked(result.times)
        self._deliver(call, result)
        seconds = result.times.game + result.times.acting
        for name, info in result.fragment_infos.items():
            self.throughput.measure(name, info.steps, info.agents, seconds)
        for incident in result.incidents:
            self._logger.incident(incident)
        self._logger.count_discarded(result.discarded)
        self._build_sync.store_logs(result.logs)
        self._follow_engine(result)
        workload.changed()
        for spec, team in result.new_behaviors:
            workload.register_behavior(spec, team, self.index)
            self.throughput.register_behavior(spec)

    def _deliver(self, call: _Call, result: RolloutResult) -> None:
        lease, attempt = call.lease, self._attempt
        if lease.quotas or not lease.weights:  # uncounted play adds no statistics
            for key, values in result.statistics.items():
                self._statistics.setdefault(key, []).extend(values)
        if result.unfinished and not self._workload.result:
            self.submit(lease)
        else:
            rollout = PendingRollout(
                lease, self.index, result.fragment_infos, self._statistics, call.fragments
            )
            rollout.revision = attempt.revision
            if attempt.status.state is result.engine.state is EngineState.PLAYING:
                rollout.seconds = result.times.game + result.times.acting
            self._workload.deliver(rollout)
        if steps := sum(info.steps for info in result.fragment_infos.values()):
            attempt.steps += steps
            self._statistics = {}
            self._build_sync.mark_played(attempt.revision)

    def _follow_engine(self, result: RolloutResult) -> None:
        """Move to the phase that the worker's report calls for."""
        attempt, state = self._attempt, result.engine.state
        attempt.status, attempt.fault = result.engine, attempt.fault or result.fatal_incident
        for notice in result.engine.notices:
            self._logger.warn_once(notice)
        if result.restart_reason:
            self._plan_restart(f"restarted {result.restart_reason}")
        if result.engine_ended:
            self.phase = EnginePhase.CLOSING
        elif state is EngineState.PLAYING:
            self._logger.recovered(self._unrecovered)
        if not self.phase.takes_leases or state is EngineState.DOWN:
            return
        before, self.phase = self.phase, EnginePhase(state.value)
        if self.phase is EnginePhase.SILENT and before is not EnginePhase.SILENT:
            self._workload.game_paused()
        elif self.phase is EnginePhase.PLAYING:
            self._restart_if_due()

    def _restart_if_due(self) -> None:
        attempt, fleet = self._attempt, self._workload.settings.fleet_settings
        if self._build_sync.is_outdated(attempt.revision):
            self._plan_restart("restarted with the new build")
            self._build_check_due = False
        elif reason := recycle_reason(fleet, attempt.status, attempt.steps):
            self._plan_restart(f"recycled {reason}")

    def _plan_restart(self, description: str) -> None:
        """Close the engine and start another, which is no incident and uses no restart budget."""
        log.info("Engine %d is %s.", self.index, description)
        self._attempt.planned_restart, self.phase = True, EnginePhase.CLOSING

    def _launch_timeout(self) -> float:
        return 3 * GRACE_SECONDS if self._workload.result else START_SECONDS

    def _call_timeout(self) -> float:
        """For a worker that has a heartbeat. A lease is short, unless the game hangs."""
        if self._workload.result:
            return 2 * GRACE_SECONDS
        return 2 * GRACE_SECONDS + self._workload.settings.hang_timeout
