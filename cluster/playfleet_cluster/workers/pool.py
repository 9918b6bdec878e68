"""All the stations that serve one piece of work, from their start to their end."""

import asyncio
import itertools
import logging
from collections.abc import Sequence

from playfleet.core.errors import PlayfleetError
from playfleet.engines.builds.build import Build
from playfleet_cluster.runtime.placement import ActorPlacer
from playfleet_cluster.termination import RunResult
from playfleet_cluster.workers.build_sync import BuildSync
from playfleet_cluster.workers.manager import RETIRED, WorkerManager
from playfleet_cluster.workers.workload import Workload

log = logging.getLogger(__name__)


class WorkerPool:
    def __init__(self, work: Workload, build: Build, seed_suffix: Sequence[int] = ()) -> None:
        """`seed_suffix` goes into the workers' seeds, so that a resumed run draws other actions."""
        self._work, settings = work, work.settings
        self.placer = ActorPlacer(settings, work.logger.warn_once)
        shipping, serials = BuildSync(settings, build, work.logger.folder.logs), itertools.count()
        self.managers = [
            WorkerManager(index, work, self.placer, shipping, serials, seed_suffix)
            for index in range(settings.env_settings.num_envs)
        ]
        self._serving: list[asyncio.Task[None]] = []
        work.logger.summary.engines = [manager.shown for manager in self.managers]

    def start(self) -> None:
        self._serving = [asyncio.create_task(self._serve(manager)) for manager in self.managers]

    async def shut_down(self) -> None:
        """After the work has ended, wait for the games to quit."""
        for manager, task in zip(self.managers, self._serving, strict=False):
            manager.wake() if manager.has_engine else task.cancel()
        await asyncio.gather(*self._serving, return_exceptions=True)

    async def _serve(self, manager: WorkerManager) -> None:
        work = self._work
        try:
            reason = await manager.run()
        except Exception as error:
            return work.end(RunResult.failure(error))
        if reason and not work.result:
            manager.shown.state = RETIRED
            if any(other.shown.state != RETIRED for other in self.managers):
                log.warning("%s The other engines go on.", reason)
                work.changed()
            else:
                work.end(RunResult.failure(PlayfleetError(f"No engine is left. {reason}")))
        return None
