"""One behavior's learning curve, from its episodes and TensorBoard events."""

import math
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from google.protobuf.message import DecodeError
from numpy.typing import ArrayLike

from playfleet.comparison.statistics import WINDOW, Floats, trailing_mean
from playfleet.core.measure import Measure
from playfleet.core.tags import ELO, GROUP_RETURN, LESSON, RETURN
from playfleet.runs.folder import OUR_EVENTS
from playfleet.runs.metrics import tensorboard

Point = tuple[int, float, float]  # step, Unix seconds, value
Columns = dict[str, Floats]  # of a behavior's episodes


@dataclass(slots=True)
class Scalars:
    """The scalars in a behavior's TensorBoard event files."""

    points: dict[str, list[Point]] = field(default_factory=lambda: defaultdict(list))  # by tag
    starts: list[float] = field(default_factory=list)  # when training began or resumed

    def add_file(self, name: str, content: bytes) -> None:
        """Add an event file, oldest first. Steps repeated after a resume replace earlier ones."""
        from_mlagents = not name.endswith(OUR_EVENTS)
        for number, event in enumerate(_events_in(content)):
            is_start = number == 0 if from_mlagents else event.HasField("session_log")
            if is_start:
                self.starts.append(event.wall_time)
            for value in event.summary.value:
                if event.step and value.HasField("simple_value"):
                    self._add(value.tag, (event.step, event.wall_time, value.simple_value))

    def rows(self, tag: str) -> Floats:
        """Return a tag's points as rows of step, time and value. The tag's case is ignored."""
        by_tag = {known.casefold(): points for known, points in self.points.items()}
        return np.array(by_tag.get(tag.casefold(), []), np.float64).reshape(-1, 3)

    def at(self, tag: str, steps: Floats) -> Floats:
        """Return the tag's latest value at each of these steps, or 0 before its first."""
        known, _, values = self.rows(tag).T
        return np.concatenate([[0], values])[np.searchsorted(known, steps, "right")]

    def _add(self, tag: str, point: Point) -> None:
        points = self.points[tag]
        while points and points[-1][0] >= point[0]:
            points.pop()
        if math.isfinite(point[2]):
            points.append(point)


def _events_in(content: bytes) -> Iterator[Any]:
    """Yield a file's events, up to the first that is damaged or only half written."""
    start = 0
    with suppress(DecodeError):
        while True:  # a length and its checksum, then an event and its checksum
            end = start + 16 + int.from_bytes(content[start : start + 8], "little")
            if end > len(content):
                return
            yield tensorboard.Event.FromString(content[start + 12 : end - 4])  # type: ignore[attr-defined]
            start = end


@dataclass(frozen=True, slots=True)
class Curve:
    """A behavior's score, or another metric, over the steps and the time of one run."""

    steps: Floats  # [point], rising
    seconds: Floats  # [point]; of training, without the pauses before resumes
    times: Floats  # [point]; Unix seconds
    values: Floats  # [point]
    last_step: int  # the curve is complete up to here
    lessons: Floats  # [point]; how many had been completed
    averaged: bool = False  # the values are a run's scores, each a mean of many episodes

    @classmethod
    def of(cls, points: Floats, starts: list[float], last_step: int, averaged: bool) -> "Curve":
        """Build a curve from rows of step, time, value and lessons completed."""
        steps, times, values, lessons = points[np.argsort(points[:, 0], kind="stable")].T
        before = np.concatenate([[min(times[0], *starts[:1], math.inf)], times[:-1]])
        begun = np.array([-math.inf, *sorted(starts)])
        resumed = begun[np.searchsorted(begun, times, "right") - 1]
        seconds = np.cumsum((times - np.maximum(before, resumed)).clip(0))
        return cls(steps, seconds, times, values, max(last_step, int(steps[-1])), lessons, averaged)

    def after(self, step: int) -> "Curve":
        """Return it without the points up to `step`. If no others are left, it has no score."""
        first = int(np.searchsorted(self.steps, step, "right"))
        kept = slice(min(first, len(self.steps) - 1), None)
        values = self.values[kept] if first < len(self.steps) else np.array([math.nan])
        columns = self.steps[kept], self.seconds[kept], self.times[kept], values
        return Curve(*columns, self.last_step, self.lessons[kept], self.averaged)

    def score(self, step: int) -> float:
        """Return the score at a step, or NaN before the first point."""
        return float(self.scores(self.steps, float(step)))

    def scores(self, positions: Floats, at: ArrayLike) -> Floats:
        """Return the scores `at` some values of an axis on which the points lie at `positions`."""
        return trailing_mean(positions, self.values, at, 0 if self.averaged else WINDOW)

    def lesson(self, step: int) -> int:
        """Return how many lessons had been completed when the score at this step was taken."""
        return int(self.lessons[max(int(np.searchsorted(self.steps, step, "right")) - 1, 0)])

    def seconds_to(self, step: int) -> float:
        """Return the training time up to a step, without the pauses before resumes."""
        return float(np.interp(step, self.steps, self.seconds))

    @property
    def steps_per_second(self) -> float | None:
        """The mean speed over the whole curve, or None if no time has passed."""
        return float(self.steps[-1] / self.seconds[-1]) if self.seconds[-1] else None


def curve_of(
    scalars: Scalars, episodes: Columns | None, metric: str | None, last_step: int
) -> Curve | None:
    """Build the curve of a TensorBoard tag, or of the score. None if it has no points.

    Runs of mlagents-learn and of format 1 recorded no score, so it is computed from their returns.
    """
    unscored = _unscored_points(scalars, episodes, metric)
    if metric or episodes is None or np.isnan(episodes["lessons_done"]).all():
        return Curve.of(unscored, scalars.starts, last_step, False) if len(unscored) else None
    points = np.column_stack([episodes[name] for name in ("step", "time", "score", "lessons_done")])
    first = points[np.isfinite(episodes["lessons_done"]), 0].min()
    earlier = unscored[unscored[:, 0] < first]  # from before scores were recorded
    earlier[:, 2] = trailing_mean(earlier[:, 0], earlier[:, 2], earlier[:, 0])
    scored = np.concatenate([earlier, points[np.isfinite(points[:, 2])]])
    if not len(scored):  # some agent has yet to finish an episode, so the curve is all NaN
        return Curve.of(points, scalars.starts, last_step, True)
    awaits_score = np.isnan(points[-1, 2])  # in a new lesson or game
    return Curve.of(scored, scalars.starts, 0 if awaits_score else last_step, True)


def _unscored_points(scalars: Scalars, episodes: Columns | None, metric: str | None) -> Floats:
    """Return raw points: single episodes where they were recorded, and TensorBoard's before."""
    uses_elo = not metric and ELO in scalars.points
    measure = Measure(ELO if uses_elo else metric or RETURN)
    points = scalars.rows(measure.tag_in(scalars.points) or "")
    adds_group_return = not metric and not uses_elo
    if adds_group_return:
        points[:, 2] += scalars.at(GROUP_RETURN, points[:, 0])
    if episodes is not None and not uses_elo:
        returns = episodes["return"]
        if adds_group_return:
            returns = returns + episodes["group_return"]
        episode_points = np.column_stack([episodes["step"], episodes["time"], returns])
        points = np.concatenate([points[points[:, 0] < episode_points[:, 0].min()], episode_points])
    points[:, 2] *= measure.sign
    lessons = np.zeros(len(points))
    for tag in (tag for tag in scalars.points if tag.startswith(LESSON) and not metric):
        lessons += scalars.at(tag, points[:, 0])
    return np.column_stack([points, lessons])
