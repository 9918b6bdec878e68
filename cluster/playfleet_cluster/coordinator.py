"""Starts the stations and the learner, grants leases, and sees the run to its end."""

import asyncio
import itertools
import logging
from collections.abc import Awaitable, Callable

from playfleet_cluster.reporting.prometheus import PrometheusMetrics
from playfleet_cluster.termination import RunResult, StopCheck
from playfleet_cluster.training.learner_manager import LearnerManager
from playfleet_cluster.training.state import TrainingState
from playfleet_cluster.workers.manager import RETIRED
from playfleet_cluster.workers.pool import WorkerPool

log = logging.getLogger(__name__)

TICK_SECONDS = 0.1
TICKS_FOR_A_SUMMARY, TICKS_FOR_A_FLUSH, TICKS_FOR_A_REMINDER = 10, 50, 600


class Coordinator:
    def __init__(self, run: TrainingState, outside: StopCheck) -> None:
        self._run, self._outside = run, outside
        self._crew = WorkerPool(run, run.run_plan.build, list(run.checkpoint.steps.values()))
        self._tutor = LearnerManager(run, self._crew.placer)
        self._gauges = PrometheusMetrics(run) if run.settings.fleet_settings.address else None

    async def train(self) -> RunResult:
        run = self._run
        ticking = asyncio.create_task(self._guarded(self._tick()))
        tutor = asyncio.create_task(self._guarded(self._tutor.run(), run.roll_back))
        self._crew.start()
        await self._guarded(self._grant_leases())
        if self._tutor.awaits_learner:
            tutor.cancel()
        await asyncio.gather(self._crew.shut_down(), tutor, return_exceptions=True)
        ticking.cancel()
        assert run.result
        return run.result

    async def _grant_leases(self) -> None:
        run, changed = self._run, self._run.listen()
        while not run.result:
            serving = [each for each in self._crew.managers if each.shown.state != RETIRED]
            ready = [
                each for each in serving if each.takes_leases and run.can_play(each.throughput)
            ]
            paces = [station.throughput for station in ready]
            for position, quotas in run.plan(paces, everyone=len(ready) == len(serving)):
                ready[position].submit(run.lease(paces[position].behaviors, quotas))
            await changed.wait()
            changed.clear()

    async def _guarded(self, job: Awaitable[None], undo: Callable[[], None] | None = None) -> None:
        try:
            await job
        except Exception as error:
            if undo:
                undo()
            self._run.end(RunResult.failure(error))

    async def _tick(self) -> None:
        run, books = self._run, self._run.logger
        for tick in itertools.count(1):
            await asyncio.sleep(TICK_SECONDS)
            if ending := self._outside():
                if not run.result:
                    log.info("%s Saving first; this takes as long as one update.", ending.message)
                run.end(ending)
            if tick % TICKS_FOR_A_SUMMARY == 0:
                books.refresh()
                books.writer.summary(books.summary)
                if self._gauges:
                    self._gauges.publish()
            if tick % TICKS_FOR_A_FLUSH == 0:
                books.writer.flush()
            if tick % TICKS_FOR_A_REMINDER == 0:
                self._name_absentees()

    def _name_absentees(self) -> None:
        """A run whose last unfinished behavior has no agents would otherwise idle in silence."""
        run = self._run
        speeds = run.logger.summary.behaviors
        wanted = {*run.available_steps(), *run.awaited}
        if len(wanted) < len({*run.behaviors, *wanted}):
            for name in wanted:
                if name not in speeds or not speeds[name].steps_per_second:
                    run.logger.warn_once(
                        f"The run waits for {name}, which has steps left but has taken none of "
                        "late. If the game has no such agents any more, press Ctrl-C."
                    )
