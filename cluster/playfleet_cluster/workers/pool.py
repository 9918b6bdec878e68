"""All the stations that serve one piece of work, from their start to their end."""

import asyncio
import itertools
import logging
from collections.abc import Sequence

from playfleet.core.errors import PlayfleetError
from playfleet.engines.builds.build import Build
from playfleet_cluster.runtime.placement import Nodes
from playfleet_cluster.termination import Ending
from playfleet_cluster.workers.build_sync import Shipping
from playfleet_cluster.workers.manager import RETIRED, Station
from playfleet_cluster.workers.workload import Work

log = logging.getLogger(__name__)


class Crew:
    def __init__(self, work: Work, build: Build, salt: Sequence[int] = ()) -> None:
        """`salt` goes into the workers' seeds, so that a resumed run draws other actions."""
        self._work, settings = work, work.settings
        self.nodes = Nodes(settings, work.books.tell_once)
        shipping, serials = Shipping(settings, build, work.books.folder.logs), itertools.count()
        self.stations = [
            Station(index, work, self.nodes, shipping, serials, salt)
            for index in range(settings.env_settings.num_envs)
        ]
        self._serving: list[asyncio.Task[None]] = []
        work.books.summary.engines = [station.shown for station in self.stations]

    def start(self) -> None:
        self._serving = [asyncio.create_task(self._serve(station)) for station in self.stations]

    async def wind_down(self) -> None:
        """After the work has ended, wait for the games to quit."""
        for station, task in zip(self.stations, self._serving, strict=False):
            station.wake() if station.has_engine else task.cancel()
        await asyncio.gather(*self._serving, return_exceptions=True)

    async def _serve(self, station: Station) -> None:
        work = self._work
        try:
            reason = await station.serve()
        except Exception as error:
            return work.end(Ending.failure(error))
        if reason and not work.ending:
            station.shown.state = RETIRED
            if any(other.shown.state != RETIRED for other in self.stations):
                log.warning("%s The other engines go on.", reason)
                work.changed()
            else:
                work.end(Ending.failure(PlayfleetError(f"No engine is left. {reason}")))
        return None
