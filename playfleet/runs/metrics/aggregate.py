"""Statistics gathered into one value for each tag and `summary_freq` steps."""

import math
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field

from playfleet.core.engine import Aggregation

HISTOGRAM_SAMPLE = 10_000  # the newest values


@dataclass(frozen=True, slots=True)
class Period:
    step: int  # its last
    scalars: dict[str, float]
    histograms: dict[str, list[float]]


@dataclass(slots=True)
class _Tally:
    aggregation: Aggregation
    count: int = 0
    total: float = 0.0
    sample: deque[float] = field(default_factory=deque)

    @property
    def value(self) -> float:
        if self.aggregation is Aggregation.LATEST:
            return self.sample[-1]
        return self.total if self.aggregation is Aggregation.SUM else self.total / self.count


class MetricAggregator:
    """A period stays open until a later step is met: the update that ends it reports last."""

    def __init__(self, every: int, start: int) -> None:
        self._every = every
        self._step = self._closed_at = start
        self._tallies: dict[str, _Tally] = {}
        self._closed: list[Period] = []

    def advance(self, step: int) -> None:
        """What is added from now on happened at `step`."""
        end = -(-self._step // self._every) * self._every
        if step > end > self._closed_at:
            self._close(end)
        self._step = max(self._step, step)

    def add(self, tag: str, values: Sequence[float], how: Aggregation = Aggregation.MEAN) -> None:
        if tag not in self._tallies:
            sample_size = HISTOGRAM_SAMPLE if how is Aggregation.HISTOGRAM else 1
            self._tallies[tag] = _Tally(how, sample=deque(maxlen=sample_size))
        tally = self._tallies[tag]
        tally.count += len(values)
        tally.total += math.fsum(values)
        tally.sample.extend(values)

    def take(self, final: bool = False) -> list[Period]:
        """The closed periods. At the end of a run, also the open one, at the step it reached."""
        if final and self._step > self._closed_at:
            self._close(self._step)
        closed, self._closed = self._closed, []
        return closed

    def _close(self, step: int) -> None:
        tallies, self._tallies, self._closed_at = self._tallies, {}, step
        histograms = {
            f"{tag}_hist": list(tally.sample)
            for tag, tally in tallies.items()
            if tally.aggregation is Aggregation.HISTOGRAM
        }
        if tallies:
            self._closed.append(Period(step, {k: t.value for k, t in tallies.items()}, histograms))
