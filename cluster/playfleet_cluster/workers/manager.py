"""One place in the fleet: its worker, its engine, and their replacements."""

import asyncio
import itertools
import logging
import time
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from playfleet.core.engine import EngineState, EngineStatus
from playfleet.core.incident import Incident, Kind
from playfleet.core.lease import Lease, RolloutResult, Statistics
from playfleet.engines.launch import Launch
from playfleet.engines.support.logs import UNBOUNDED_BYTES
from playfleet.runs.summary import EngineSummary, IncidentSummary
from playfleet_actors.worker import RolloutWorker
from playfleet_cluster.runtime.actor import (
    START_SECONDS,
    ActorLost,
    CutOff,
    MonitoredActor,
    Unreachable,
)
from playfleet_cluster.runtime.placement import GRACE_SECONDS, ActorPlacer
from playfleet_cluster.training.state import PendingRollout
from playfleet_cluster.workers.build_sync import BuildSync
from playfleet_cluster.workers.restarts import GiveUp, Restart, RestartPolicy
from playfleet_cluster.workers.scheduler import Throughput
from playfleet_cluster.workers.workload import Workload

log = logging.getLogger(__name__)

SEED_STRIDE = 1_000_003  # between an engine's lives, so that a restart does not replay a crash
UNPLACED, RETIRED = "waiting for a worker", "retired"


@dataclass(slots=True)
class _Attempt:
    """Of an engine."""

    status: EngineStatus
    revision: int = 0  # of the build that it runs
    steps: int = 0
    cause_of_death: Incident | None = None
    recycle_due: bool = False


class _OldCode(Exception):
    """The worker has imported an earlier revision of the game, and cannot forget it."""


class WorkerManager:
    _worker: MonitoredActor

    def __init__(
        self,
        index: int,
        work: Workload,
        nodes: ActorPlacer,
        shipping: BuildSync,
        serials: Iterator[int],
        seed_suffix: Sequence[int],
    ) -> None:
        self.index = index
        self.throughput = Throughput()
        self.shown = EngineSummary()
        self.takes_leases = False
        self.has_engine = False
        self._work, self._nodes, self._shipping, self._serials = work, nodes, shipping, serials
        self._seed_suffix = seed_suffix
        self._attempts = itertools.count()
        self._calls: deque[tuple[Lease[Any], Any, Any]] = deque()
        self._woken = asyncio.Event()
        self._statistics: Statistics = {}
        self._recovering: list[IncidentSummary] = []
        self._played = False  # under the present worker
        self._look_due = False  # at the build, before the next engine starts
        env = work.settings.env_settings
        self._engines = RestartPolicy(
            env.max_lifetime_restarts, env.restarts_rate_limit_n, env.restarts_rate_limit_period_s
        )

    def submit(self, lease: Lease[Any]) -> None:
        receipt, fragments = self._worker.actor.collect.remote(lease)
        self._calls.append((lease, receipt, fragments))
        self.throughput.leases, self.throughput.last_lease = len(self._calls), lease.id
        self.wake()

    def wake(self) -> None:
        self._woken.set()

    async def run(self) -> str | None:
        """Until the work ends; or until this station is retired, and then say why."""
        workers = RestartPolicy()
        while not self._work.result:
            try:
                return await self._run_worker()
            except _OldCode:
                continue
            except ActorLost as lost:
                if isinstance(lost, Unreachable):  # its fragments may be on a node that is gone
                    self._work.mark_node_lost(self.index)
                incident, restarts = self._classify_fault(lost), self._work.logger.summary.restarts
                budget = workers if incident.kind is Kind.WORKER_LOST else self._engines
                if reason := await self._recover(incident, budget, self._played):
                    return reason
                restarts.worker += not self._work.result
                restarts.engine += not self._work.result and budget is self._engines
        return None

    def _classify_fault(self, lost: ActorLost) -> Incident:
        """A user's environment that lives in the worker is the likely cause; a lost node is not."""
        fleet = self._work.settings.fleet_settings
        if fleet.engine == "gym" and fleet.in_process and not isinstance(lost, CutOff):
            kind = Kind.ENGINE_CRASH if lost.__cause__ else Kind.ENGINE_HANG
            message = f"Engine {self.index} {lost}, and with it the worker that it runs in."
            return Incident(kind, message, lost.evidence)
        message = f"The worker of engine {self.index} {lost}."
        return Incident(Kind.WORKER_LOST, message, lost.evidence)

    async def _run_worker(self) -> str | None:
        serial = next(self._serials)
        seed = [self._work.settings.env_settings.seed, serial, *self._seed_suffix]
        self._played, self.shown.state = False, UNPLACED
        try:
            async with self._nodes.worker(RolloutWorker, self.index, serial, seed) as self._worker:
                self.shown.worker_pid = self._worker.location.pid
                return await self._run_engines()
        finally:
            self.takes_leases = self.has_engine = False
            self.shown.pid = self.shown.worker_pid = None
            self.shown.state = EngineState.DOWN.value
            while self._calls:
                self._work.cancel_lease(self._calls.pop()[0].id)
            self.throughput.leases = 0
            self._work.changed()

    async def _run_engines(self) -> str | None:
        summary, attempt = self._work.logger.summary, None
        while not self._work.result:
            await self._look_at_the_build()
            in_process = self._work.settings.fleet_settings.in_process
            if in_process and attempt and attempt.revision != self._shipping.revision:
                raise _OldCode
            attempt = await self._run_engine()
            if attempt.cause_of_death:
                if reason := await self._recover(
                    attempt.cause_of_death, self._engines, attempt.steps > 0
                ):
                    return reason
                summary.restarts.engine += not self._work.result
            elif attempt.recycle_due:
                summary.recycled += 1
            elif not self._work.result:
                self._work.game_stopped()
        return None

    async def _look_at_the_build(self) -> None:
        """Before a restart, unless that is only to catch up with the build.

        So a fleet that starts or catches up does not walk the build for each engine, and a game
        that writes into its own data cannot keep the engines restarting one another.
        """
        self.shown.state = EngineState.STARTING.value
        due, self._look_due = self._look_due, False
        if due and await self._shipping.build_has_changed():
            self._work.game_changed()

    async def _run_engine(self) -> _Attempt:
        work, attempt = (
            self._work,
            _Attempt(EngineStatus(EngineState.STARTING), self._shipping.revision),
        )
        self._look_due = True
        settings = await self._shipping.settings_for(self._worker)
        seed = work.settings.env_settings.seed + self.index + SEED_STRIDE * next(self._attempts)
        lesson, logs = work.lesson, work.logger.folder.logs.absolute()
        launch = Launch(settings, self.index, seed % 2**31, logs, lesson.parameters)
        self.has_engine = True
        call = self._worker.actor.start_engine.remote(launch, lesson, self._shipping.plugins)
        attempt.cause_of_death = await self._worker.wait(call, self._patience_at_start, True)
        self.takes_leases = attempt.cause_of_death is None
        work.changed()
        while self._calls or (self.takes_leases and not work.result):
            if self._calls:
                await self._await_receipt(attempt)
            else:
                await self._worker.idle(until=self._woken)
                self._woken.clear()
        self.takes_leases = False
        call = self._worker.actor.stop_engine.remote(work.final_weights)
        last_logs, closing_incident = await self._worker.wait(call, self._patience)
        self._shipping.keep_logs(last_logs)
        if closing_incident:
            work.logger.incident(closing_incident)
        self.has_engine, self.shown.state, self.shown.pid = False, EngineState.DOWN.value, None
        return attempt

    async def _await_receipt(self, attempt: _Attempt) -> None:
        work, (lease, reference, fragments) = self._work, self._calls[0]
        receipt: RolloutResult = await self._worker.wait(reference, self._patience)
        self._calls.popleft()
        self.throughput.leases = len(self._calls)
        steps = sum(delivery.steps for delivery in receipt.fragment_infos.values())
        if attempt.steps:  # until then, it was the start-up that it waited for
            work.logger.times.worked(receipt.times)
        attempt.steps += steps
        if lease.quotas or not lease.weights:  # statistics wait for steps to be entered with
            for key, values in receipt.statistics.items():
                self._statistics.setdefault(key, []).extend(values)
        if receipt.unfinished and not work.result:
            self.submit(lease)
        else:
            arrival = PendingRollout(
                lease, self.index, receipt.fragment_infos, self._statistics, fragments
            )
            arrival.revision = attempt.revision
            if attempt.status.state is receipt.engine.state is EngineState.PLAYING:
                arrival.seconds = receipt.times.game + receipt.times.acting
            work.deliver(arrival)
        if steps:
            self._statistics, self._played = {}, True
            self._shipping.played(attempt.revision)
        for name, delivery in receipt.fragment_infos.items():
            seconds = receipt.times.game + receipt.times.acting
            self.throughput.measure(name, delivery.steps, delivery.agents, seconds)
        for incident in receipt.incidents:
            work.logger.incident(incident)
        work.logger.discarded(receipt.discarded)
        self._shipping.keep_logs(receipt.logs)
        self._follow_engine(attempt, receipt)
        work.changed()
        for spec, team in receipt.new_behaviors:
            work.register_behavior(spec, team, self.index)
            self.throughput.register_behavior(spec)

    def _follow_engine(self, attempt: _Attempt, receipt: RolloutResult) -> None:
        before, status = attempt.status, receipt.engine
        attempt.status, attempt.cause_of_death = (
            status,
            attempt.cause_of_death or receipt.fatal_incident,
        )
        self.shown.state, self.shown.pid = status.state.value, status.pid
        for notice in status.notices:
            self._work.logger.warn_once(notice)
        if receipt.restart_reason:
            log.info("Engine %d is restarted %s.", self.index, receipt.restart_reason)
            attempt.recycle_due = True
        if receipt.engine_ended:
            self.takes_leases = False
        elif status.state is EngineState.SILENT and before.state is not EngineState.SILENT:
            log.warning(
                "The game has been silent for %g s: playfleet is waiting for it, not it for "
                "playfleet. It may be paused or at a breakpoint. Saving, and waiting on.",
                self._work.settings.hang_timeout,
            )
            self._work.save_wanted = True
        elif status.state is EngineState.PLAYING:
            self._work.logger.recovered(self._recovering)
            if self.takes_leases and self._shipping.is_outdated(attempt.revision):
                log.info("Engine %d is restarted with the new build.", self.index)
                attempt.recycle_due, self.takes_leases, self._look_due = True, False, False
            elif self.takes_leases and (reason := self._wear(attempt)):
                log.info("Engine %d is recycled %s.", self.index, reason)
                attempt.recycle_due, self.takes_leases = True, False

    def _wear(self, attempt: _Attempt) -> str | None:
        fleet, megabytes = self._work.settings.fleet_settings, attempt.status.memory / 2**20
        if attempt.status.pid is None or not attempt.steps:
            return None
        if fleet.recycle_after_steps and attempt.steps >= fleet.recycle_after_steps:
            return f"after {attempt.steps} steps"
        if fleet.recycle_above_mb and megabytes > fleet.recycle_above_mb:
            return f"at {megabytes:.0f} MB"
        if attempt.status.log_bytes > UNBOUNDED_BYTES:
            return f"to shorten its log of {attempt.status.log_bytes >> 20} MB"
        return None

    async def _recover(
        self, incident: Incident, budget: RestartPolicy, made_progress: bool
    ) -> str | None:
        """Wait out the back-off, or return why there will be no restart."""
        self._recovering.append(self._work.logger.incident(incident))
        match budget.decide(time.monotonic(), made_progress):
            case Restart(delay):
                await asyncio.sleep(delay)
                return None
            case GiveUp(reason):
                return f"{incident.message} It is not restarted: {reason}."

    def _patience_at_start(self) -> float:
        return 3 * GRACE_SECONDS if self._work.result else START_SECONDS

    def _patience(self) -> float:
        """For a worker that has a pulse. A lease ends soon, unless evidence is being gathered."""
        return 2 * GRACE_SECONDS + (0 if self._work.result else self._work.settings.hang_timeout)
