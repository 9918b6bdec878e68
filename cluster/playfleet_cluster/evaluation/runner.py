"""One policy on one game: the work that stations do in place of a training run."""

import asyncio
import itertools
import logging
import time
from contextlib import suppress
from typing import Any

import ray

from playfleet.core.errors import PlayfleetError
from playfleet.core.lease import Lease, Lesson
from playfleet.core.specs import BehaviorSpec
from playfleet.runs.checkpoints.state import Score
from playfleet_cluster.coordinator import TICK_SECONDS
from playfleet_cluster.evaluation.quota import UNLIMITED, GameStatistics, Tally
from playfleet_cluster.evaluation.tasks import Pair
from playfleet_cluster.reporting.run_logger import Books
from playfleet_cluster.termination import Ending, Outside
from playfleet_cluster.training.state import Arrival
from playfleet_cluster.workers import scheduler
from playfleet_cluster.workers.manager import RETIRED, UNPLACED, Station
from playfleet_cluster.workers.pool import Crew
from playfleet_cluster.workers.workload import Work

log = logging.getLogger(__name__)

PROGRESS_SECONDS, SUMMARY_SECONDS = 10, 2
PLACEMENT_SECONDS = 30  # an engine that a cluster has no room for then leaves its share to others
ABSENCE_SECONDS = 10  # so does one that has played this long without showing a behavior


class Trial(Work):
    """It ends when every behavior seen so far has reached its limit."""

    def __init__(self, pair: Pair, books: Books, recorded: bool) -> None:
        """If it is `recorded`, the books get its episodes and statistics as they do a run's."""
        super().__init__(pair.settings, books)
        self.pair, self._recorded = pair, recorded
        self.tallies: dict[str, Tally] = {}
        self.statistics = GameStatistics()
        self._lesson = Lesson(pair.parameters)
        self._weights: dict[str, Any] = {}  # references
        self._whole_batches = False  # which come however seldom the game likes
        self._ids = itertools.count(1)
        self._placed_at: dict[int, float] = {}
        self._shown_at = time.monotonic()

    async def play(self, outside: Outside) -> Ending:
        crew, changed = Crew(self, self.pair.build), self.listen()
        placing = asyncio.create_task(crew.nodes.forgo_learner())
        crew.start()
        try:
            while not self.ending:
                if placing.done():
                    placing.result()
                self._grant(crew.stations)
                self._show_progress()
                with suppress(asyncio.TimeoutError):
                    await asyncio.wait_for(changed.wait(), TICK_SECONDS)
                changed.clear()
                if self.tallies and all(tally.finished for tally in self.tallies.values()):
                    self.end(Ending("finished", 0))
                elif ending := outside():
                    self.end(ending)
        except Exception as error:
            self.end(Ending.failure(error))
        placing.cancel()
        await crew.wind_down()
        assert self.ending
        return self.ending

    @property
    def lesson(self) -> Lesson:
        return self._lesson

    def meet(self, spec: BehaviorSpec, team: int, engine: int) -> None:
        try:
            settings, episodes = self.settings.behavior(spec.name), self.pair.episodes
            weights = self.pair.policy.weights(spec, self.pair.deterministic(spec.name))
        except PlayfleetError as error:  # not raised, so that the games are asked to quit
            return self.end(Ending.failure(error))
        if spec.name not in self.tallies and not self.ending:
            engines = self.settings.env_settings.num_envs
            self.tallies[spec.name] = Tally(episodes or settings.max_steps, bool(episodes), engines)
            self._whole_batches |= spec.own is not None
            self._weights[spec.name] = ray.put(weights)
            if self._recorded:
                self.books.open(spec.name, 0, Score(), settings)
        return None

    def deliver(self, arrival: Arrival) -> None:
        """The fragments are let go, since nothing learns from them."""
        for tally in () if self._whole_batches else self.tallies.values():
            tally.absent_for[arrival.engine] += arrival.seconds * bool(tally.owed[arrival.engine])
        deliveries = {
            n: each for n, each in arrival.deliveries.items() if each.steps or each.episodes
        }
        for name, delivery in deliveries.items():
            before = self.tallies[name].steps
            counted = self.tallies[name].enter(arrival.engine, delivery)
            if self._recorded:
                self.books.pages[name].board.add(arrival.engine, counted)
                self.books.accept(name, before, arrival.engine, counted, {})
        if deliveries:  # until then, the station keeps the statistics
            self.statistics.add(arrival.statistics)
            self.books.game_statistics(arrival.statistics)

    def game_stopped(self) -> None:
        log.info("The game was stopped. Press Play to go on, or Ctrl-C to end.")

    def game_changed(self) -> None:
        message = "The build changed during the evaluation, which would mix two games. Repeat it."
        self.end(Ending.failure(PlayfleetError(message)))

    def lose(self, lease: int) -> None:
        """Nothing was set aside for it: its engine goes on owing what it did."""

    def strand_arrivals_of(self, engine: int) -> None:
        """No fragment is ever fetched."""

    def _grant(self, stations: list[Station]) -> None:
        """One lease at a time for each engine, since it names all that the engine still owes."""
        self._relieve_absentees(stations)
        for station in stations:
            known, engine = station.pace.behaviors, station.index
            owed = {name: t.owed[engine] for name, t in self.tallies.items() if t.owed[engine]}
            if station.takes_leases and not station.pace.leases and (owed or not known):
                orders = {name: owed[name] for name in owed.keys() & known}
                lease: Lease[Any] = Lease(
                    id=next(self._ids),
                    weights={name: self._weights[name] for name in known},
                    quotas=dict.fromkeys(orders, UNLIMITED) if self.pair.episodes else orders,
                    episodes=orders if self.pair.episodes else {},
                    evaluating=True,
                    seconds=scheduler.deadline(len(stations)),
                    lesson=self._lesson,
                )
                station.give(lease)

    def _relieve_absentees(self, stations: list[Station]) -> None:
        now, heirs = time.monotonic(), [s.index for s in stations if s.takes_leases]
        for station in stations:
            state, engine = station.shown.state, station.index
            if state != UNPLACED or not heirs or not self.settings.fleet_settings.address:
                self._placed_at[engine] = now
            stuck = now - self._placed_at.setdefault(engine, now) > PLACEMENT_SECONDS
            if heirs and (state == RETIRED or stuck):
                for tally in self.tallies.values():
                    tally.hand_over(engine, heirs)
        for name, tally in self.tallies.items():
            self._reassign_absent(name, tally, heirs)

    def _reassign_absent(self, name: str, tally: Tally, playing: list[int]) -> None:
        """A game may choose its scene by its seed, and then never show a behavior."""
        absent = [engine for engine in playing if tally.absent_for[engine] > ABSENCE_SECONDS]
        heirs = [engine for engine in playing if tally.shown_by(engine) and engine not in absent]
        for engine in (engine for engine in absent if tally.owed[engine]):
            if heirs:
                log.info("Engine %d shows no agent of %s, so others take its share.", engine, name)
                tally.hand_over(engine, heirs)
            elif tally.absent_for[engine] > self.settings.hang_timeout:
                raise PlayfleetError(
                    f"No engine has shown an agent of {name} for {tally.absent_for[engine]:.0f} s. "
                    "If they come back so seldom, raise --hang-timeout; otherwise lower the limit."
                )

    def _show_progress(self) -> None:
        now, books = time.monotonic(), self.books
        if now < self._shown_at + (SUMMARY_SECONDS if self._recorded else PROGRESS_SECONDS):
            return
        self._shown_at = now
        if self._recorded:
            books.refresh()
            books.writer.summary(books.summary)
            books.writer.flush()
        else:
            for name, tally in self.tallies.items():
                done, unit = (
                    tally.limit - sum(tally.owed),
                    "episodes" if tally.in_episodes else "steps",
                )
                log.info("%s: %d of %d %s.", name, done, tally.limit, unit)
