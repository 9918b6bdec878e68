"""The coordinator: the loop that drives the fleet, for training and for evaluation alike."""

import asyncio
import itertools
from collections.abc import Awaitable

from playfleet_cluster.reporting.prometheus import PrometheusMetrics
from playfleet_cluster.runtime.placement import ActorPlacer
from playfleet_cluster.termination import RunResult, StopCheck
from playfleet_cluster.training.learner_manager import LearnerManager
from playfleet_cluster.training.state import TrainingState
from playfleet_cluster.workers import scheduler
from playfleet_cluster.workers.pool import WorkerPool
from playfleet_cluster.workers.workload import Workload

TICK_SECONDS = 0.1
TICKS_PER_SECOND, TICKS_PER_FLUSH = 10, 50


class Coordinator:
    """Runs one workload on the fleet: grants its leases until it has a result.

    The workers and the learner each have a manager, which runs beside this loop as an asyncio
    task. All of them share one thread, and wake one another through the workload.
    """

    def __init__(self, workload: Workload, stop_check: StopCheck, placer: ActorPlacer) -> None:
        self._workload, self._stop_check, self._placer = workload, stop_check, placer
        self._pool = WorkerPool(workload, placer)
        self._learner: LearnerManager | None = None
        self._prometheus: PrometheusMetrics | None = None
        if isinstance(workload, TrainingState):
            self._learner = LearnerManager(workload, placer)
            if workload.settings.fleet_settings.address:
                self._prometheus = PrometheusMetrics(workload.settings.checkpoint_settings.run_id)

    async def run(self) -> RunResult:
        """Start the fleet, and return once the games have quit and the learner has saved."""
        learning = self._learner.run() if self._learner else self._placer.start_without_learner()
        learner_task = asyncio.create_task(self._fail_on_error(learning))
        tick_task = asyncio.create_task(self._fail_on_error(self._tick()))
        self._pool.start()

        await self._fail_on_error(self._grant_leases())

        if not (self._learner and self._learner.is_running):  # so there is nothing to save
            learner_task.cancel()
        await asyncio.gather(self._pool.shut_down(), learner_task, return_exceptions=True)
        tick_task.cancel()
        assert self._workload.result
        return self._workload.result

    async def _grant_leases(self) -> None:
        """The main loop: after every change, give out whatever leases the workload allows."""
        workload, managers = self._workload, self._pool.managers
        changed, pause = workload.listen(), scheduler.planning_pause(len(managers))
        while not workload.result:
            for engine, lease in workload.next_leases(managers):
                managers[engine].submit(lease)
            if pause:
                await asyncio.sleep(pause)
            await changed.wait()
            changed.clear()

    async def _tick(self) -> None:
        """Do what is due by the clock: look for a reason to stop, and write the records."""
        workload, logger = self._workload, self._workload.logger
        seconds = scheduler.round_seconds(len(self._pool.managers))  # a summary lists every engine
        ticks_per_summary = round(TICKS_PER_SECOND * max(seconds, 1))
        for tick in itertools.count(1):
            await asyncio.sleep(TICK_SECONDS)
            if result := self._stop_check():
                workload.stop(result)
            if tick % ticks_per_summary == 0:
                logger.publish()
                if self._prometheus:
                    self._prometheus.publish(logger.published, logger.policy_lags)
            if tick % TICKS_PER_SECOND == 0:
                workload.every_second()
            if tick % TICKS_PER_FLUSH == 0:
                logger.writer.flush()

    async def _fail_on_error(self, job: Awaitable[None]) -> None:
        try:
            await job
        except Exception as error:
            self._workload.end(RunResult.failure(error))


def coordinate(workload: Workload, stop_check: StopCheck) -> RunResult:
    """Run a workload to its end, on the Ray that this process is connected to."""
    placer = ActorPlacer(workload.settings, workload.logger.warn_once)
    return asyncio.run(Coordinator(workload, stop_check, placer).run())
