"""One behavior's learning curve, from its episodes and TensorBoard events."""

import math
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from google.protobuf.message import DecodeError

from playfleet.comparison.statistics import Floats, trailing_mean
from playfleet.runs import events

RETURN = "Environment/Cumulative Reward"

Point = tuple[int, float, float]  # step, Unix seconds, value


@dataclass(slots=True)
class Scalars:
    """What a behavior's event files hold."""

    points: dict[str, list[Point]] = field(default_factory=lambda: defaultdict(list))  # by tag
    starts: list[float] = field(default_factory=list)  # when training began or resumed

    def add_file(self, name: str, content: bytes) -> None:
        """Oldest first. Steps that mlagents-learn repeats after a resume replace the earlier."""
        foreign = not name.endswith(events.SUFFIX)
        for number, event in enumerate(_events_in(content)):
            if number == 0 if foreign else event.HasField("session_log"):
                self.starts.append(event.wall_time)
            for value in event.summary.value:
                if event.step and value.HasField("simple_value"):
                    self._add(value.tag, (event.step, event.wall_time, value.simple_value))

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
            yield events.Event.FromString(content[start + 12 : end - 4])  # type: ignore[attr-defined]
            start = end


@dataclass(frozen=True, slots=True)
class Curve:
    steps: Floats  # [point], rising
    seconds: Floats  # [point]; of training, without the pauses before resumes
    times: Floats  # [point]; Unix seconds
    values: Floats  # [point]
    reach: int  # the step up to which it is complete

    @classmethod
    def of(cls, points: Floats, starts: list[float], reach: int) -> "Curve":
        """`points` are rows of a step, its time and a value."""
        steps, times, values = points[np.argsort(points[:, 0], kind="stable")].T
        before = np.concatenate([[min(times[0], *starts[:1], math.inf)], times[:-1]])
        begun = np.array([-math.inf, *sorted(starts)])
        resumed = begun[np.searchsorted(begun, times, "right") - 1]
        seconds = np.cumsum((times - np.maximum(before, resumed)).clip(0))
        return cls(steps, seconds, times, values, max(reach, int(steps[-1])))

    def score(self, step: int) -> float:
        return float(trailing_mean(self.steps, self.values, float(step)))

    def seconds_to(self, step: int) -> float:
        return float(np.interp(step, self.steps, self.seconds))

    @property
    def steps_per_second(self) -> float | None:
        return float(self.steps[-1] / self.seconds[-1]) if self.seconds[-1] else None
