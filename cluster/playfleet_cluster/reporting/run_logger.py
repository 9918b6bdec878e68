"""Keeps the run's statistics, incidents and summary, and hands them to the writer."""

import logging
import time
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from playfleet.core.engine import Aggregation
from playfleet.core.incident import Incident, Kind
from playfleet.core.lease import FragmentInfo, Statistics
from playfleet.core.tags import ELO, GROUP_RETURN, LESSON, RETURN
from playfleet.runs.checkpoints.state import Best, Checkpoint, ReturnWindow
from playfleet.runs.folder import RunFolder
from playfleet.runs.metrics.aggregate import MetricAggregator, Period
from playfleet.runs.summary import (
    INCIDENTS_KEPT,
    BehaviorSummary,
    BestSummary,
    IncidentSummary,
    Summary,
)
from playfleet.runs.writer import RunWriter
from playfleet.settings.behavior import BehaviorSettings
from playfleet_cluster.reporting.meters import RateMeter, TimeMeter
from playfleet_cluster.reporting.scoring import MAX_WINDOW, Scoreboard

log = logging.getLogger(__name__)

LINES_A_SECOND = 10  # on the console; a small summary_freq would flood it


@dataclass(slots=True)
class BehaviorStats:
    """One behavior's part."""

    periods: MetricAggregator
    rate: RateMeter
    board: Scoreboard
    score: ReturnWindow
    learned_score: ReturnWindow  # as of the last update, and so of a checkpoint
    extrinsic: float | None = None  # the strength of the game's own reward, if it is used
    grouped: bool = False

    def read_board(self) -> None:
        """Until the board has a window, the score of the checkpoint stands."""
        if window := self.board.window:
            self.score = replace(self.score, mean_return=window.mean)


class RunLogger:
    def __init__(self, folder: RunFolder, writer: RunWriter, summary: Summary) -> None:
        self.folder, self.writer, self.summary = folder, writer, summary
        self.behaviors: dict[str, BehaviorStats] = {}
        self.times = TimeMeter()
        self.activity = "Training"
        self._started, self._seconds_before = time.monotonic(), summary.seconds
        self._lines: Counter[int] = Counter()
        self._told: set[str] = set()

    @property
    def seconds(self) -> float:
        """Of this command, and of those that it resumes."""
        return self._seconds_before + time.monotonic() - self._started

    def restore(self, checkpoint: Checkpoint) -> None:
        """Make everything agree with a checkpoint: at the start, and after a rollback."""
        self.behaviors.clear()
        self.writer.truncate(checkpoint.steps)
        self.show(checkpoint)

    def show(self, checkpoint: Checkpoint) -> None:
        """Give the summary a checkpoint's counts, scores and best policies."""
        before, self.summary.behaviors = self.summary.behaviors, {}
        for name, saved in checkpoint.behaviors.items():
            limit = before[name].max_steps if name in before else saved.steps
            self._enter(name, saved.steps, limit, saved.score)
            if saved.best:
                self.update_best(name, saved.best)

    def open(
        self, name: str, steps: int, score: ReturnWindow, settings: BehaviorSettings, keep: int = 0
    ) -> None:
        """`keep` is the most episodes that a lesson is judged by."""
        board = Scoreboard(score.recent, score.episodes - score.earlier, keep)
        periods = MetricAggregator(settings.summary_freq, steps)
        self.behaviors[name] = BehaviorStats(periods, RateMeter(), board, score, score)
        if extrinsic := settings.reward_signals.get("extrinsic"):
            self.behaviors[name].extrinsic = extrinsic.strength
        self.behaviors[name].rate.note(time.monotonic(), steps)
        self._enter(name, steps, settings.max_steps, score)
        self.writer.begin(name, steps)

    def accept(
        self,
        name: str,
        before: int,
        engine: int,
        delivery: FragmentInfo,
        latest: Mapping[str, float],
    ) -> None:
        """Enter a delivery that follows step `before`. `latest` are values such as the lesson.

        One that counts toward the score has been added to the page's board already.
        """
        stats, steps = self.behaviors[name], before + delivery.steps
        episodes = [episode._replace(step=before + episode.step) for episode in delivery.episodes]
        stats.grouped |= delivery.grouped
        for episode in episodes:
            stats.periods.advance(episode.step)
            stats.periods.add(RETURN, [episode.total], Aggregation.HISTOGRAM)
            if stats.extrinsic is not None:
                stats.periods.add("Policy/Extrinsic Reward", [stats.extrinsic * episode.total])
            stats.periods.add("Environment/Episode Length", [episode.length])
            if stats.grouped:
                stats.periods.add(GROUP_RETURN, [episode.group_total])
        stats.periods.advance(steps)
        for tag, value in latest.items():
            stats.periods.add(tag, [value], Aggregation.LATEST)
        count = stats.score.episodes + len(episodes)
        stats.score = replace(stats.score, episodes=count, rating=latest.get(ELO))
        stats.read_board()
        self._enter(name, steps, self.summary.behaviors[name].max_steps, stats.score)
        if episodes:
            lessons = sum(int(n) for tag, n in latest.items() if tag.startswith(LESSON))
            self.writer.episodes(
                name, engine, episodes, self.summary.behaviors[name].score, lessons
            )
        self._report(name, stats.periods.take())

    def game_statistics(self, statistics: Statistics) -> None:
        """They belong to no behavior, so every behavior shows them."""
        for stats in self.behaviors.values():
            for (tag, aggregation), values in statistics.items():
                stats.periods.add(tag, values, aggregation)

    def updated(self, name: str, metrics: Mapping[str, float]) -> None:
        stats = self.behaviors[name]
        stats.board.refresh()
        stats.read_board()
        if window := stats.board.window:
            recent = tuple(sample.paid for sample in window.samples[:MAX_WINDOW])
            stats.score = replace(stats.score, recent=recent)
        stats.learned_score, entry = stats.score, self.summary.behaviors[name]
        self._enter(name, entry.steps, entry.max_steps, stats.score)
        for tag, value in metrics.items():
            stats.periods.add(tag, [value])

    def update_best(self, name: str, best: Best) -> None:
        entry = self.summary.behaviors[name]
        entry.best = BestSummary(step=best.steps, mean_return=best.mean_return, elo=best.rating)

    def score_anew(self) -> None:
        """The episodes so far say nothing of how well another lesson or game is played."""
        for stats in self.behaviors.values():
            stats.board = stats.board.anew()
            stats.score, stats.learned_score = stats.score.anew(), stats.learned_score.anew()
        for entry in self.summary.behaviors.values():
            entry.mean_return = entry.elo = entry.best = None

    def flush_behavior(self, name: str) -> None:
        self._report(name, self.behaviors[name].periods.take(final=True))

    def incident(self, incident: Incident) -> IncidentSummary:
        summary = self.summary
        summary.incident_count += 1
        folder = self.folder.incidents / f"{summary.incident_count:06}-{incident.kind.value}"
        entry = IncidentSummary(
            kind=incident.kind.value,
            message=incident.message,
            time=time.time(),
            folder=folder.relative_to(self.folder.path).as_posix(),
        )
        summary.incidents = [*summary.incidents, entry][-INCIDENTS_KEPT:]
        log.warning("%s Evidence: %s", incident.message, self.folder.show(folder))
        self.writer.incident(folder, incident)
        self.writer.summary(summary)
        return entry

    @staticmethod
    def recovered(entries: list[IncidentSummary]) -> None:
        """Work goes on after these incidents. The list is emptied."""
        while entries:
            entry = entries.pop()
            entry.recovery_seconds = round(time.time() - entry.time, 3)

    def discarded(self, counts: Mapping[Kind, int]) -> None:
        """Repeats of a bad number are not incidents. They are told at 10, 100, 1000 and so on."""
        for kind, count in counts.items():
            before = self.summary.discarded.get(kind.value, 0)
            total = self.summary.discarded[kind.value] = before + count
            if len(str(total)) > len(str(before)):
                what = kind.value.removeprefix("bad_")
                log.warning("%d %ss with NaN or infinity have been discarded so far.", total, what)

    def warn_once(self, notice: str) -> None:
        """Every engine, and every life of the learner, has the same things to say."""
        if notice not in self._told:
            self._told.add(notice)
            log.warning("%s", notice)

    def refresh(self) -> None:
        """Bring the summary's speeds and times up to date."""
        now = time.monotonic()
        for name, stats in self.behaviors.items():
            entry = self.summary.behaviors[name]
            entry.steps_per_second = round(stats.rate.note(now, entry.steps), 1)
        self.summary.time_shares = self.times.shares(now)
        self.summary.updated_at, self.summary.seconds = time.time(), round(self.seconds, 3)

    def _enter(self, name: str, steps: int, limit: int, score: ReturnWindow) -> None:
        entries = self.summary.behaviors
        entry = entries.get(name) or entries.setdefault(name, BehaviorSummary(steps=0, max_steps=0))
        entry.steps, entry.max_steps = steps, limit
        entry.episodes, entry.mean_return, entry.elo = (
            score.episodes,
            score.mean_return,
            score.rating,
        )

    def _report(self, name: str, periods: list[Period]) -> None:
        if periods:
            self.writer.periods(name, periods)
        elapsed = time.monotonic() - self._started
        for period in periods[-LINES_A_SECOND:]:
            self._lines = Counter({int(elapsed): self._lines[int(elapsed)] + 1})
            if self._lines.total() <= LINES_A_SECOND:
                log.info("%s", _line(name, period, elapsed, self.activity))


def _line(name: str, period: Period, elapsed: float, activity: str) -> str:
    """In mlagents-learn's words, which people's scripts look for."""
    parts = [name, f"Step: {period.step}", f"Time Elapsed: {elapsed:.3f} s"]
    values = period.scalars
    if RETURN not in values:
        parts.append("No episode was completed since last summary")
    else:
        parts.append(f"Mean Reward: {values[RETURN]:.3f}")
        if GROUP_RETURN in values:
            parts.append(f"Mean Group Reward: {values[GROUP_RETURN]:.3f}")
        else:
            parts.append(f"Std of Reward: {np.std(period.histograms[f'{RETURN}_hist']):.3f}")
    parts.append(activity)
    if ELO in values:
        parts.append(f"ELO: {values[ELO]:.3f}")
    return ". ".join(parts) + "."
