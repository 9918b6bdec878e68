"""One policy on one game: the work that stations do in place of a training run."""

import asyncio
import itertools
import logging
import time
from contextlib import suppress
from typing import Any

import ray

from playfleet.core.errors import PlayfleetError
from playfleet.core.lease import EnvConfig, Lease
from playfleet.core.specs import BehaviorSpec
from playfleet.runs.checkpoints.state import ReturnWindow
from playfleet_cluster.coordinator import TICK_SECONDS
from playfleet_cluster.evaluation.quota import UNLIMITED, EvalQuota, GameStatistics
from playfleet_cluster.evaluation.tasks import EvalTask
from playfleet_cluster.reporting.run_logger import RunLogger
from playfleet_cluster.termination import RunResult, StopCheck
from playfleet_cluster.training.state import PendingRollout
from playfleet_cluster.workers import scheduler
from playfleet_cluster.workers.manager import RETIRED, UNPLACED, WorkerManager
from playfleet_cluster.workers.pool import WorkerPool
from playfleet_cluster.workers.workload import Workload

log = logging.getLogger(__name__)

PROGRESS_SECONDS, SUMMARY_SECONDS = 10, 2
PLACEMENT_SECONDS = 30  # an engine that a cluster has no room for then leaves its share to others
ABSENCE_SECONDS = 10  # so does one that has played this long without showing a behavior


class Evaluation(Workload):
    """It ends when every behavior seen so far has reached its limit."""

    def __init__(self, task: EvalTask, books: RunLogger, recorded: bool) -> None:
        """If it is `recorded`, the books get its episodes and statistics as they do a run's."""
        super().__init__(task.settings, books)
        self.task, self._recorded = task, recorded
        self.quotas: dict[str, EvalQuota] = {}
        self.statistics = GameStatistics()
        self._lesson = EnvConfig(task.parameters)
        self._weights: dict[str, Any] = {}  # references
        self._whole_batches = False  # which come however seldom the game likes
        self._ids = itertools.count(1)
        self._placed_at: dict[int, float] = {}
        self._shown_at = time.monotonic()

    async def play(self, outside: StopCheck) -> RunResult:
        crew, changed = WorkerPool(self, self.task.build), self.listen()
        placing = asyncio.create_task(crew.placer.start_without_learner())
        crew.start()
        try:
            while not self.result:
                if placing.done():
                    placing.result()
                self._grant(crew.managers)
                self._show_progress()
                with suppress(asyncio.TimeoutError):
                    await asyncio.wait_for(changed.wait(), TICK_SECONDS)
                changed.clear()
                if self.quotas and all(tally.finished for tally in self.quotas.values()):
                    self.end(RunResult("finished", 0))
                elif result := outside():
                    self.end(result)
        except Exception as error:
            self.end(RunResult.failure(error))
        placing.cancel()
        await crew.shut_down()
        assert self.result
        return self.result

    @property
    def lesson(self) -> EnvConfig:
        return self._lesson

    def register_behavior(self, spec: BehaviorSpec, team: int, engine: int) -> None:
        try:
            settings, episodes = self.settings.behavior(spec.name), self.task.episodes
            weights = self.task.policy.weights(spec, self.task.deterministic(spec.name))
        except PlayfleetError as error:  # not raised, so that the games are asked to quit
            return self.end(RunResult.failure(error))
        if spec.name not in self.quotas and not self.result:
            engines = self.settings.env_settings.num_envs
            self.quotas[spec.name] = EvalQuota(
                episodes or settings.max_steps, bool(episodes), engines
            )
            self._whole_batches |= spec.own is not None
            self._weights[spec.name] = ray.put(weights)
            if self._recorded:
                self.logger.open(spec.name, 0, ReturnWindow(), settings)
        return None

    def deliver(self, arrival: PendingRollout) -> None:
        """The fragments are let go, since nothing learns from them."""
        for tally in () if self._whole_batches else self.quotas.values():
            tally.absent_for[arrival.engine] += arrival.seconds * bool(
                tally.remaining[arrival.engine]
            )
        deliveries = {
            n: each for n, each in arrival.fragment_infos.items() if each.steps or each.episodes
        }
        for name, delivery in deliveries.items():
            before = self.quotas[name].steps
            counted = self.quotas[name].enter(arrival.engine, delivery)
            if self._recorded:
                self.logger.behaviors[name].board.add(arrival.engine, counted)
                self.logger.accept(name, before, arrival.engine, counted, {})
        if deliveries:  # until then, the station keeps the statistics
            self.statistics.add(arrival.statistics)
            self.logger.game_statistics(arrival.statistics)

    def game_stopped(self) -> None:
        log.info("The game was stopped. Press Play to go on, or Ctrl-C to end.")

    def game_changed(self) -> None:
        message = "The build changed during the evaluation, which would mix two games. Repeat it."
        self.end(RunResult.failure(PlayfleetError(message)))

    def cancel_lease(self, lease: int) -> None:
        """Nothing was set aside for it: its engine goes on owing what it did."""

    def mark_node_lost(self, engine: int) -> None:
        """No fragment is ever fetched."""

    def _grant(self, stations: list[WorkerManager]) -> None:
        """One lease at a time for each engine, since it names all that the engine still owes."""
        self._reassign_quotas(stations)
        for station in stations:
            known, engine = station.throughput.behaviors, station.index
            owed = {
                name: t.remaining[engine] for name, t in self.quotas.items() if t.remaining[engine]
            }
            if station.takes_leases and not station.throughput.leases and (owed or not known):
                orders = {name: owed[name] for name in owed.keys() & known}
                lease: Lease[Any] = Lease(
                    id=next(self._ids),
                    weights={name: self._weights[name] for name in known},
                    quotas=dict.fromkeys(orders, UNLIMITED) if self.task.episodes else orders,
                    episodes=orders if self.task.episodes else {},
                    evaluating=True,
                    seconds=scheduler.deadline(len(stations)),
                    env_config=self._lesson,
                )
                station.submit(lease)

    def _reassign_quotas(self, stations: list[WorkerManager]) -> None:
        now, recipients = time.monotonic(), [s.index for s in stations if s.takes_leases]
        for station in stations:
            state, engine = station.shown.state, station.index
            if state != UNPLACED or not recipients or not self.settings.fleet_settings.address:
                self._placed_at[engine] = now
            stuck = now - self._placed_at.setdefault(engine, now) > PLACEMENT_SECONDS
            if recipients and (state == RETIRED or stuck):
                for tally in self.quotas.values():
                    tally.reassign(engine, recipients)
        for name, tally in self.quotas.items():
            self._reassign_absent(name, tally, recipients)

    def _reassign_absent(self, name: str, tally: EvalQuota, playing: list[int]) -> None:
        """A game may choose its scene by its seed, and then never show a behavior."""
        absent = [engine for engine in playing if tally.absent_for[engine] > ABSENCE_SECONDS]
        recipients = [
            engine for engine in playing if tally.shown_by(engine) and engine not in absent
        ]
        for engine in (engine for engine in absent if tally.remaining[engine]):
            if recipients:
                log.info("Engine %d shows no agent of %s, so others take its share.", engine, name)
                tally.reassign(engine, recipients)
            elif tally.absent_for[engine] > self.settings.hang_timeout:
                raise PlayfleetError(
                    f"No engine has shown an agent of {name} for {tally.absent_for[engine]:.0f} s. "
                    "If they come back so seldom, raise --hang-timeout; otherwise lower the limit."
                )

    def _show_progress(self) -> None:
        now, books = time.monotonic(), self.logger
        if now < self._shown_at + (SUMMARY_SECONDS if self._recorded else PROGRESS_SECONDS):
            return
        self._shown_at = now
        if self._recorded:
            books.refresh()
            books.writer.summary(books.summary)
            books.writer.flush()
        else:
            for name, tally in self.quotas.items():
                done, unit = (
                    tally.limit - sum(tally.remaining),
                    "episodes" if tally.in_episodes else "steps",
                )
                log.info("%s: %d of %d %s.", name, done, tally.limit, unit)
