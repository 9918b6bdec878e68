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
from playfleet.core.tags import ELO, GROUP_RETURN, LESSON, RETURN
from playfleet.runs.folder import OUR_EVENTS
from playfleet.runs.metrics import tensorboard

Point = tuple[int, float, float]  # step, Unix seconds, value
Columns = dict[str, Floats]  # of a behavior's episodes


@dataclass(slots=True)
class Scalars:
    """What a behavior's event files hold."""

    points: dict[str, list[Point]] = field(default_factory=lambda: defaultdict(list))  # by tag
    starts: list[float] = field(default_factory=list)  # when training began or resumed

    def add_file(self, name: str, content: bytes) -> None:
        """Oldest first. Steps that mlagents-learn repeats after a resume replace the earlier."""
        foreign = not name.endswith(OUR_EVENTS)
        for number, event in enumerate(_events_in(content)):
            if number == 0 if foreign else event.HasField("session_log"):
                self.starts.append(event.wall_time)
            for value in event.summary.value:
                if event.step and value.HasField("simple_value"):
                    self._add(value.tag, (event.step, event.wall_time, value.simple_value))

    def rows(self, tag: str) -> Floats:
        """[point, 3], whatever the tag's case."""
        by_tag = {known.casefold(): points for known, points in self.points.items()}
        return np.array(by_tag.get(tag.casefold(), []), np.float64).reshape(-1, 3)

    def at(self, tag: str, steps: Floats) -> Floats:
        """The tag's last value up to each of these steps, and 0 before its first."""
        known, _, values = self.rows(tag).T
        return np.concatenate([[0], values])[np.searchsorted(known, steps, "right")]

    def _add(self, tag: str, point: Point) -> None:
        points = self.points[tag]
        while points and points[-1][0] >= point[0]:
            points.pop()
        if math.isfinite(point[2]):
            points.append(point)


def _events_in(content: bytes) -> Iterator[Any]:
    """Up to the first that is damaged, or half written as in a live run."""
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
    steps: Floats  # [point], rising
    seconds: Floats  # [point]; of training, without the pauses before resumes
    times: Floats  # [point]; Unix seconds
    values: Floats  # [point]
    reach: int  # the step up to which it is complete
    lessons: Floats  # [point]; how many had been completed
    averaged: bool = False  # the values are a run's scores, each a mean of many episodes

    @classmethod
    def of(cls, points: Floats, starts: list[float], reach: int, averaged: bool) -> "Curve":
        """`points` are rows of a step, its time, a value and the lessons completed."""
        steps, times, values, lessons = points[np.argsort(points[:, 0], kind="stable")].T
        before = np.concatenate([[min(times[0], *starts[:1], math.inf)], times[:-1]])
        begun = np.array([-math.inf, *sorted(starts)])
        resumed = begun[np.searchsorted(begun, times, "right") - 1]
        seconds = np.cumsum((times - np.maximum(before, resumed)).clip(0))
        return cls(steps, seconds, times, values, max(reach, int(steps[-1])), lessons, averaged)

    def score(self, step: int) -> float:
        return float(self.scores(self.steps, float(step)))

    def scores(self, positions: Floats, at: ArrayLike) -> Floats:
        """At places along an axis on which the points have these `positions`."""
        return trailing_mean(positions, self.values, at, 0 if self.averaged else WINDOW)

    def lesson(self, step: int) -> int:
        """How many lessons had been completed when the score at this step was taken."""
        return int(self.lessons[max(int(np.searchsorted(self.steps, step, "right")) - 1, 0)])

    def seconds_to(self, step: int) -> float:
        return float(np.interp(step, self.steps, self.seconds))

    @property
    def steps_per_second(self) -> float | None:
        return float(self.steps[-1] / self.seconds[-1]) if self.seconds[-1] else None


def curve_of(
    scalars: Scalars, episodes: Columns | None, metric: str | None, reach: int
) -> Curve | None:
    """Of a TensorBoard tag, or without one of the score. None if there is no point to draw.

    Runs of mlagents-learn and of format 1 have recorded no score, so theirs is worked out.
    """
    unscored = _unscored_points(scalars, episodes, metric)
    if metric or episodes is None or np.isnan(episodes["lessons_done"]).all():
        return Curve.of(unscored, scalars.starts, reach, False) if len(unscored) else None
    points = np.column_stack([episodes[name] for name in ("step", "time", "score", "lessons_done")])
    first = points[np.isfinite(episodes["lessons_done"]), 0].min()
    earlier = unscored[unscored[:, 0] < first]  # from before it was taken over or upgraded
    earlier[:, 2] = trailing_mean(earlier[:, 0], earlier[:, 2], earlier[:, 0])
    scored = np.concatenate([earlier, points[np.isfinite(points[:, 2])]])
    if not len(scored):  # some agent has yet to finish an episode, so the curve is all NaN
        return Curve.of(points, scalars.starts, reach, True)
    awaits_score = np.isnan(points[-1, 2])  # in a new lesson or game
    return Curve.of(scored, scalars.starts, 0 if awaits_score else reach, True)


def _unscored_points(scalars: Scalars, episodes: Columns | None, metric: str | None) -> Floats:
    """Single episodes where there are any. A run taken over from mlagents-learn has both kinds."""
    rated = not metric and ELO in scalars.points
    points = scalars.rows(ELO if rated else metric or RETURN)
    paid = not metric and not rated
    if paid:
        points[:, 2] += scalars.at(GROUP_RETURN, points[:, 0])
    if episodes is not None and not rated:
        returns = episodes["return"] + episodes["group_return"] * paid
        singles = np.column_stack([episodes["step"], episodes["time"], returns])
        points = np.concatenate([points[points[:, 0] < singles[:, 0].min()], singles])
    lessons = np.zeros(len(points))
    for tag in (tag for tag in scalars.points if tag.startswith(LESSON) and not metric):
        lessons += scalars.at(tag, points[:, 0])
    return np.column_stack([points, lessons])
