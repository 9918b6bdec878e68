"""Aggregates statistics into one value for each tag and every `summary_freq` steps."""

import math
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field

from playfleet.core.engine import Aggregation

HISTOGRAM_SAMPLE = 10_000  # the newest values


@dataclass(frozen=True, slots=True)
class Period:
    """The aggregated values of one `summary_freq` period."""

    step: int  # its last
    scalars: dict[str, float]
    histograms: dict[str, list[float]]


@dataclass(slots=True)
class Accumulator:
    """The values of one statistic, which become one in the way that its `aggregation` says."""

    aggregation: Aggregation
    count: int = 0
    total: float = 0.0
    sample: deque[float] = field(default_factory=deque)

    @classmethod
    def of(cls, how: Aggregation) -> "Accumulator":
        """Make an empty one."""
        return cls(
            how, sample=deque(maxlen=HISTOGRAM_SAMPLE if how is Aggregation.HISTOGRAM else 1)
        )

    def add(self, values: Sequence[float]) -> None:
        """Add values."""
        self.count += len(values)
        self.total += math.fsum(values)
        self.sample.extend(values)

    @property
    def value(self) -> float:
        """The latest, the sum or the mean."""
        if self.aggregation is Aggregation.LATEST:
            return self.sample[-1]
        return self.total if self.aggregation is Aggregation.SUM else self.total / self.count


class MetricAggregator:
    """Collects one behavior's values, period by period.

    A period stays open until a later step is met, because the update that ends it reports last.
    """

    def __init__(self, every: int, start: int) -> None:
        self._every = every
        self._step = self._closed_at = start
        self._accumulators: dict[str, Accumulator] = {}
        self._closed: list[Period] = []

    def advance(self, step: int) -> None:
        """Move on to `step`, at which all that is added from now on happened."""
        end = -(-self._step // self._every) * self._every
        if step > end > self._closed_at:
            self._close(end)
        self._step = max(self._step, step)

    def add(self, tag: str, values: Sequence[float], how: Aggregation = Aggregation.MEAN) -> None:
        """Add values under a tag to the open period."""
        if tag not in self._accumulators:
            self._accumulators[tag] = Accumulator.of(how)
        self._accumulators[tag].add(values)

    def take(self, final: bool = False) -> list[Period]:
        """Remove and return the closed periods; if `final`, the open one too."""
        if final and self._step > self._closed_at:
            self._close(self._step)
        closed, self._closed = self._closed, []
        return closed

    def _close(self, step: int) -> None:
        accumulators, self._accumulators, self._closed_at = self._accumulators, {}, step
        histograms = {
            f"{tag}_hist": list(accumulator.sample)
            for tag, accumulator in accumulators.items()
            if accumulator.aggregation is Aggregation.HISTOGRAM
        }
        if accumulators:
            self._closed.append(
                Period(step, {k: t.value for k, t in accumulators.items()}, histograms)
            )
