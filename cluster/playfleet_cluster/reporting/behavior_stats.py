"""One behavior's running statistics: its steps, its score, and the values for TensorBoard."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from playfleet.core.engine import Aggregation
from playfleet.core.lease import Episode, FragmentInfo
from playfleet.core.measure import LENGTH, Measure, with_success
from playfleet.core.tags import ELO, GROUP_RETURN, RETURN, SUCCESS
from playfleet.runs.checkpoints.state import BehaviorCheckpoint, Best, ReturnWindow
from playfleet.runs.metrics.aggregate import MetricAggregator, Period
from playfleet.runs.summary import BehaviorSummary, BestSummary
from playfleet.settings.behavior import BehaviorSettings
from playfleet_cluster.reporting.measuring import EpisodeMeasurer
from playfleet_cluster.reporting.meters import RateMeter
from playfleet_cluster.reporting.scoring import MAX_WINDOW, Sample, Scoreboard
from playfleet_cluster.reporting.trend import Trend


class Judging(NamedTuple):
    """What a behavior is judged by."""

    statistic: str | None = None  # that is its score, in place of the return or the ELO
    lesson_measures: Collection[Measure] = ()
    lesson_length: int = 0  # the most episodes that a lesson is judged by


class BehaviorStats:
    """What has been measured of one behavior since it began, or since its checkpoint."""

    def __init__(
        self,
        name: str,
        steps: int,
        settings: BehaviorSettings,
        saved: BehaviorCheckpoint | None,
        judging: Judging,
    ) -> None:
        self.steps, self.max_steps = steps, settings.max_steps
        score = saved.score if saved else ReturnWindow()
        self.score = score = replace(score, statistic=judging.statistic)
        self.learned_score = score  # as of the last update, and so of a checkpoint
        self.best = saved.best if saved else None
        scored = Measure(judging.statistic) if judging.statistic else None
        # A checkpoint has only the mean of the statistic, which stands for each of its episodes.
        mean = {scored: score.measured} if scored and score.measured is not None else {}
        carried = [Sample(total, values=mean) for total in score.recent]
        earlier = score.episodes - score.earlier
        self.board = Scoreboard(carried, earlier, judging.lesson_length, scored)
        self.measurer = EpisodeMeasurer(name, [*judging.lesson_measures, *filter(None, [scored])])
        self.trend = Trend()
        self.metrics = MetricAggregator(settings.summary_freq, steps)
        self.steps_per_second = self.policy_lag = 0.0
        self._rate = RateMeter()
        self._extrinsic = settings.reward_signals.get("extrinsic")
        self._grouped = self._tells_success = False

    def add_steps(
        self, before: int, info: FragmentInfo, latest: Mapping[str, float]
    ) -> list[Episode]:
        """Count a fragment that follows step `before`. Returns its episodes, by the run's steps."""
        self.steps = before + info.steps
        self._grouped |= info.grouped
        episodes = [episode._replace(step=before + episode.step) for episode in info.episodes]
        for episode in episodes:
            self.metrics.advance(episode.step)
            self.metrics.add(RETURN, [episode.total], Aggregation.HISTOGRAM)
            if self._extrinsic:
                reward = self._extrinsic.strength * episode.total
                self.metrics.add("Policy/Extrinsic Reward", [reward])
            self.metrics.add(LENGTH, [episode.length])
            self.metrics.add("Environment/Truncated Episodes", [float(episode.truncated)])
            if self._grouped:
                self.metrics.add(GROUP_RETURN, [episode.group_total])
            if episode.statistics or self._tells_success:
                self._add_statistics(episode.statistics or {})
        self.metrics.advance(self.steps)
        for tag, value in latest.items():
            self.metrics.add(tag, [value], Aggregation.LATEST)
        count = self.score.episodes + len(episodes)
        self.score = replace(self.score, episodes=count, rating=latest.get(ELO))
        if window := self.board.window:  # until there is one, the checkpoint's score stands
            self.score = replace(self.score, mean_return=window.mean, measured=window.measured)
        if self.score.value is not None:
            self.trend.add(self.steps, self.score.value)
        return episodes

    def add_update(self, metrics: Mapping[str, float]) -> None:
        """Take an update's metrics, and note the score that a checkpoint will now store."""
        self.measurer.note_update(metrics)
        self.board.refresh()
        if window := self.board.window:
            recent = tuple(sample.total_return for sample in window.samples[:MAX_WINDOW])
            self.score = replace(
                self.score, mean_return=window.mean, measured=window.measured, recent=recent
            )
        self.learned_score, self.policy_lag = self.score, metrics.get("Policy/Lag", 0.0)
        for tag, value in metrics.items():
            self.metrics.add(tag, [value])

    def reset_score(self) -> None:
        """Forget the score and the best, which say nothing about another lesson or game."""
        self.board, self.best = self.board.anew(), None
        self.score, self.learned_score = self.score.anew(), self.learned_score.anew()

    def measure_speed(self, now: float) -> None:
        """Bring `steps_per_second` up to date."""
        self.steps_per_second = round(self._rate.note(now, self.steps), 1)

    def summary(self) -> BehaviorSummary:
        """This behavior's entry in the run's summary."""
        entry = summarize(self.steps, self.max_steps, self.score, self.best, self.steps_per_second)
        entry.trend = self.trend.points
        return entry

    def _add_statistics(self, statistics: Mapping[str, float]) -> None:
        self._tells_success |= SUCCESS in statistics
        for tag, value in with_success(statistics, self._tells_success).items():
            self.metrics.add(tag, [value])


def summarize(
    steps: int, max_steps: int, score: ReturnWindow, best: Best | None, speed: float = 0.0
) -> BehaviorSummary:
    """Make a behavior's entry in the summary."""
    entry = BehaviorSummary(
        steps=steps,
        max_steps=max_steps,
        episodes=score.episodes,
        mean_return=score.mean_return,
        elo=score.rating,
        statistic=score.statistic,
        measured=score.measured,
        steps_per_second=speed,
    )
    if best:
        entry.best = BestSummary(
            step=best.steps, mean_return=best.mean_return, elo=best.rating, measured=best.measured
        )
    return entry


def console_line(name: str, period: Period, elapsed: float, activity: str) -> str:
    """Describe a period in mlagents-learn's words, which people's scripts look for."""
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
    if SUCCESS in values:
        parts.append(f"Success Rate: {values[SUCCESS]:.3f}")
    return ". ".join(parts) + "."
