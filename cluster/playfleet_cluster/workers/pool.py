"""The worker pool: a manager for each engine, from the start of a workload to its end."""

import asyncio
import itertools
import logging

from playfleet.core.errors import PlayfleetError
from playfleet_cluster.runtime.placement import ActorPlacer
from playfleet_cluster.termination import RunResult
from playfleet_cluster.workers.build_sync import BuildSync
from playfleet_cluster.workers.manager import EngineRetired, WorkerManager
from playfleet_cluster.workers.phase import EnginePhase
from playfleet_cluster.workers.workload import Workload

log = logging.getLogger(__name__)


class WorkerPool:
    """Runs every `WorkerManager` as a task, and fails the workload once all have retired."""

    def __init__(self, workload: Workload, placer: ActorPlacer) -> None:
        self._workload = workload
        build_sync = BuildSync(workload.settings, workload.build, workload.logger.folder.logs)
        serials = itertools.count()
        self.managers = [
            WorkerManager(index, workload, placer, build_sync, serials)
            for index in range(workload.settings.env_settings.num_envs)
        ]
        self._tasks: list[asyncio.Task[None]] = []
        workload.logger.watch_engines(lambda: [manager.summary() for manager in self.managers])

    def start(self) -> None:
        """Start the managers, and return at once."""
        self._tasks = [asyncio.create_task(self._run(manager)) for manager in self.managers]

    async def shut_down(self) -> None:
        """Wait for the games to quit, once the workload has ended."""
        for manager, task in zip(self.managers, self._tasks, strict=True):
            if manager.phase.has_game:
                manager.wake()
            else:
                task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    async def _run(self, manager: WorkerManager) -> None:
        try:
            await manager.run()
        except EngineRetired as retired:
            self._on_retired(str(retired))
        except Exception as error:
            self._workload.end(RunResult.failure(error))

    def _on_retired(self, reason: str) -> None:
        if self._workload.result:
            return
        if all(manager.phase is EnginePhase.RETIRED for manager in self.managers):
            self._workload.end(RunResult.failure(PlayfleetError(f"No engine is left. {reason}")))
        else:
            log.warning("%s The other engines go on.", reason)
            self._workload.changed()
