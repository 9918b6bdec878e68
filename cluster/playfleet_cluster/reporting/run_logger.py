"""Records a run's statistics and incidents, and makes its summary from them."""

import logging
import time
from collections import Counter
from collections.abc import Callable, Collection, Mapping
from concurrent.futures import Future

from playfleet.core.incident import Incident, Kind
from playfleet.core.learning import UpdateResult
from playfleet.core.lease import FragmentInfo, Statistics
from playfleet.core.tags import LESSON
from playfleet.runs.checkpoints.state import BehaviorCheckpoint, Best, Checkpoint
from playfleet.runs.folder import RunFolder
from playfleet.runs.metrics.aggregate import Period
from playfleet.runs.summary import INCIDENTS_KEPT, EngineSummary, IncidentSummary, Restarts, Summary
from playfleet.runs.writer import RunWriter
from playfleet.settings.behavior import BehaviorSettings
from playfleet_cluster.reporting.behavior_stats import (
    BehaviorStats,
    Judging,
    console_line,
    summarize,
)
from playfleet_cluster.reporting.findings import Findings
from playfleet_cluster.reporting.meters import TimeMeter
from playfleet_cluster.reporting.trend import Trend

log = logging.getLogger(__name__)

MAX_LINES_PER_SECOND = 10  # on the console; a small summary_freq would flood it


class RunLogger:
    """Is told what happens in a run, and passes it on to the writer and the console.

    The summary is a report and no state: `summary` makes a new one each time, and nothing is
    read back from it.
    """

    def __init__(
        self, folder: RunFolder, writer: RunWriter, initial: Summary, activity: str = "Training"
    ) -> None:
        """`initial` has the facts of this command, and the counts that a resume carries over."""
        self.folder, self.writer = folder, writer
        self.behaviors: dict[str, BehaviorStats] = {}  # those that are being trained or played
        self.times, self.findings = TimeMeter(), Findings(initial)
        self.incident_count = initial.incident_count
        self.published = initial  # the latest summary, which other threads may read
        self._initial, self._activity, self._started = initial, activity, time.monotonic()
        self._checkpoint = Checkpoint()  # stands for the behaviors that are not in `behaviors`
        self._max_steps = {name: entry.max_steps for name, entry in initial.behaviors.items()}
        self._game_starts = _game_starts_in(initial)
        self._trends = {name: entry.trend for name, entry in initial.behaviors.items()}
        self._incidents = list(initial.incidents)
        self._restarts = Counter(initial.restarts.model_dump())
        self._recycled, self._discarded = initial.recycled, Counter(initial.discarded)
        self._engines: Callable[[], list[EngineSummary]] = list
        self._device: str | None = None
        self._learner_pid: int | None = None
        self._build_hash: Callable[[], Future[str | None]] | None = None
        self._time_shares: dict[str, float] = {}
        self._lines: Counter[int] = Counter()  # on the console, in the present second
        self._warned: set[str] = set()

    # The summary.

    @property
    def seconds(self) -> float:
        """Wall-clock time of this command, and of those that it resumes."""
        return self._initial.seconds + time.monotonic() - self._started

    @property
    def policy_lags(self) -> dict[str, float]:
        """Each behavior's `Policy/Lag` in its last update."""
        return {name: stats.policy_lag for name, stats in self.behaviors.items()}

    def summary(self) -> Summary:
        """Make a summary of the run as it stands."""
        behaviors = {
            name: summarize(
                each.steps, self._max_steps.get(name, each.steps), each.score, each.best
            )
            for name, each in self._checkpoint.behaviors.items()
        }
        behaviors |= {name: stats.summary() for name, stats in self.behaviors.items()}
        for name, entry in behaviors.items():
            entry.game_start = self._game_starts.get(name, 0)
            if name not in self.behaviors:
                entry.trend = [p for p in self._trends.get(name, ()) if p[0] <= entry.steps]
            self.findings.add_baselines_to(name, entry)
        build_hash = self._initial.build_hash
        if self._build_hash:
            build_hash = future.result() if (future := self._build_hash()).done() else None
        return self._initial.model_copy(
            update={
                "seconds": round(self.seconds, 3),
                "behaviors": behaviors,
                "findings": self.findings.current,
                "restarts": Restarts(**self._restarts),
                "recycled": self._recycled,
                "incidents": list(self._incidents),
                "incident_count": self.incident_count,
                "discarded": dict(self._discarded),
                "engines": self._engines(),
                "time_shares": self._time_shares,
                "build_hash": build_hash,
                "device": self._device,
                "learner_pid": self._learner_pid,
                "updated_at": time.time(),
            }
        )

    def publish(self) -> None:
        """Measure the speeds, and write a new summary."""
        now = time.monotonic()
        for stats in self.behaviors.values():
            stats.measure_speed(now)
        self._time_shares = self.times.shares(now)
        self._write_summary()

    def watch_engines(self, engines: Callable[[], list[EngineSummary]]) -> None:
        """Have the summary ask this function how the engines are."""
        self._engines = engines

    def watch_build(self, build_hash: Callable[[], "Future[str | None]"]) -> None:
        """Have the summary ask this function for the build's hash, and show it once computed."""
        self._build_hash = build_hash

    def learner_started(self, device: str, pid: int) -> None:
        """Note where the learner runs."""
        self._device, self._learner_pid = device, pid

    def learner_stopped(self) -> None:
        """Note that no learner runs."""
        self._learner_pid = None

    # Statistics.

    def restore(self, checkpoint: Checkpoint) -> None:
        """Cut the records back to a checkpoint: at the start, and after a rollback."""
        self.writer.truncate(checkpoint.steps)
        self._trends |= {name: stats.trend.points for name, stats in self.behaviors.items()}
        self.behaviors.clear()
        self._checkpoint = checkpoint
        self._game_starts = {
            name: min(start, checkpoint.steps.get(name, 0))
            for name, start in self._game_starts.items()
        }

    def revert(self, checkpoint: Checkpoint) -> None:
        """Have the summary show the run as it was before a resume that got nowhere."""
        self.behaviors.clear()
        self._checkpoint, self._game_starts = checkpoint, _game_starts_in(self._initial)

    def start_new_game(self, names: Collection[str]) -> None:
        """Note that these behaviors play another game from their present steps on."""
        steps = self._checkpoint.steps | {name: s.steps for name, s in self.behaviors.items()}
        self._game_starts |= {name: steps.get(name, 0) for name in names}
        self.findings.begin_anew(names)

    def set_max_steps(self, name: str, max_steps: int) -> None:
        """Show this limit for a resumed behavior, before any game has announced it."""
        self._max_steps[name] = max_steps

    def open(
        self,
        name: str,
        steps: int,
        settings: BehaviorSettings,
        saved: BehaviorCheckpoint | None = None,
        judging: Judging | None = None,
    ) -> None:
        """Begin a behavior's statistics at `steps`, from its checkpoint if it has one."""
        self.behaviors[name] = stats = BehaviorStats(
            name, steps, settings, saved, judging or Judging()
        )
        start = self._game_starts.get(name, 0)
        stats.trend = Trend(p for p in self._trends.get(name, ()) if start < p[0] <= steps)
        stats.measure_speed(time.monotonic())
        self.set_max_steps(name, settings.max_steps)
        self.writer.begin(name, steps)
        self._write_summary()  # so that no behavior has a model before the summary lists it

    def add_steps(
        self,
        name: str,
        before: int,
        engine: int,
        info: FragmentInfo,
        latest: Mapping[str, float],
        scored: bool = True,
        recorded: Statistics | None = None,
    ) -> None:
        """Record a fragment that follows step `before`.

        `latest` has values such as the lesson. One from an earlier lesson or build is not `scored`.
        `recorded` are the game's statistics from the same lease, which a score may go by.
        """
        stats = self.behaviors[name]
        if scored:
            values = stats.measurer.measure(engine, info.episodes, recorded or {}, latest)
            stats.board.add(engine, info, values)
            self.findings.add_episodes(name, info.episodes)
        if episodes := stats.add_steps(before, info, latest):
            lessons = sum(int(n) for tag, n in latest.items() if tag.startswith(LESSON))
            self.writer.episodes(name, engine, episodes, stats.score.value, lessons)
        self._report(name, stats.metrics.take())

    def add_game_statistics(self, statistics: Statistics) -> None:
        """Record the game's own statistics. They belong to no behavior, so each shows them."""
        self.findings.add_statistics(statistics)
        for stats in self.behaviors.values():
            for (tag, aggregation), values in statistics.items():
                stats.metrics.add(tag, values, aggregation)

    def add_update(self, name: str, result: UpdateResult, version: int) -> None:
        """Record the metrics and the evidence of the update that made this version."""
        stats = self.behaviors[name]
        stats.add_update(result.metrics)
        self.findings.add_update(name, result, version, stats.board.window, stats.best)
        if result.evidence:
            self.writer.distributions(name, result.evidence.distributions)

    def set_best(self, name: str, best: Best | None) -> None:
        """Show a behavior's new best policy."""
        self.behaviors[name].best = best

    def reset_scores(self) -> None:
        """Forget every score and best policy, for another lesson or game."""
        self._checkpoint = self._checkpoint.unscored(self._checkpoint.behaviors)
        self.findings.begin_anew()
        for stats in self.behaviors.values():
            stats.reset_score()

    def flush_behaviors(self) -> None:
        """Report each behavior's last, partial period."""
        for name, stats in self.behaviors.items():
            self._report(name, stats.metrics.take(final=True))

    # Faults and notices.

    def incident(self, incident: Incident) -> IncidentSummary:
        """Warn of an incident and store its evidence. Returns its entry, for `recovered`."""
        self.incident_count += 1
        folder = self.folder.incidents / f"{self.incident_count:06}-{incident.kind.value}"
        entry = IncidentSummary(
            kind=incident.kind.value,
            message=incident.message,
            time=time.time(),
            folder=folder.relative_to(self.folder.path).as_posix(),
        )
        self._incidents = [*self._incidents, entry][-INCIDENTS_KEPT:]
        log.warning("%s Evidence: %s", incident.message, self.folder.show(folder))
        self.writer.incident(folder, incident)
        self._write_summary()
        return entry

    @staticmethod
    def recovered(entries: list[IncidentSummary]) -> None:
        """Note how long these incidents held up the work, and empty the list."""
        while entries:
            entry = entries.pop()
            entry.recovery_seconds = round(time.time() - entry.time, 3)

    def count_restart(
        self, *, engine: bool = False, worker: bool = False, learner: bool = False
    ) -> None:
        """Count a restart, after a fault, of each part that is named."""
        self._restarts.update(engine=int(engine), worker=int(worker), learner=int(learner))

    def count_recycled(self) -> None:
        """Count a planned restart of an engine."""
        self._recycled += 1

    def count_discarded(self, counts: Mapping[Kind, int]) -> None:
        """Count reports that held NaN or infinity, and warn at 10, 100, 1000 and so on."""
        for kind, count in counts.items():
            before = self._discarded[kind.value]
            total = self._discarded[kind.value] = before + count
            if len(str(total)) > len(str(before)):
                what = kind.value.removeprefix("bad_")
                log.warning("%d %ss with NaN or infinity have been discarded so far.", total, what)

    def warn_once(self, notice: str) -> None:
        """Log a warning, unless an engine or an earlier learner has given the same one."""
        if notice not in self._warned:
            self._warned.add(notice)
            log.warning("%s", notice)

    def _write_summary(self) -> None:
        self.published = self.summary()
        self.writer.summary(self.published)

    def _report(self, name: str, periods: list[Period]) -> None:
        if periods:
            self.writer.periods(name, periods)
        elapsed = time.monotonic() - self._started
        for period in periods[-MAX_LINES_PER_SECOND:]:
            self._lines = Counter({int(elapsed): self._lines[int(elapsed)] + 1})
            if self._lines.total() <= MAX_LINES_PER_SECOND:
                log.info("%s", console_line(name, period, elapsed, self._activity))


def _game_starts_in(summary: Summary) -> dict[str, int]:
    return {name: entry.game_start for name, entry in summary.behaviors.items()}
