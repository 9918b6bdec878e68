"""Measures one sensor: its range over all steps, and the rest on a bounded sample."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from playfleet.core.arrays import Floats, Ints
from playfleet.core.evidence import SensorEvidence, SensorRange
from playfleet.core.findings import Histogram
from playfleet.core.specs import BehaviorSpec, SensorSpec
from playfleet.diagnosis.histograms import histograms

SAMPLED_ROWS, SAMPLED_VALUES = 512, 2**17  # whichever is less
MOST_HISTOGRAMS = 256  # a wider sensor gets a single one
LEAST_STARTS = 16  # episodes that a drift is judged by
DRIFT_DEVIATIONS = 3


class Sample:
    """The last rows that were added, up to a fixed number."""

    def __init__(self, shape: tuple[int, ...], most_rows: int) -> None:
        self._capacity = min(max(SAMPLED_VALUES // max(math.prod(shape), 1), 4), most_rows)
        self.rows: Floats = np.empty((0, *shape), np.float32)

    def add(self, values: NDArray[Any], chosen: Ints) -> None:
        """Add the chosen rows of `values`, and drop the oldest beyond the capacity."""
        if len(chosen):
            new = _as_floats(values[chosen[-self._capacity :]])
            self.rows = np.concatenate([self.rows, new])[-self._capacity :]


class SensorMonitor:
    """Follows one sensor, in memory that does not grow."""

    def __init__(self, spec: SensorSpec, index: int) -> None:
        self._spec, self._label = spec, spec.name or f"sensor {index}"
        self._name = f"sensor {index} ('{spec.name}')" if spec.name else self._label
        self._lowest = np.full(spec.shape, np.inf, np.float32)
        self._highest = np.full(spec.shape, -np.inf, np.float32)
        self._recent = Sample(spec.shape, SAMPLED_ROWS)
        self._starts = Sample(spec.shape, 4 * LEAST_STARTS)
        self._first_starts: Floats | None = None

    def add(self, values: NDArray[Any], sampled: Ints, starts: Ints) -> None:
        """Take new observations, the rows of them to sample, and those that begin an episode."""
        self.add_to_range(values)
        self._recent.add(values, sampled)
        if len(self._spec.shape) == 1:
            self._starts.add(values, starts)
            if self._first_starts is None and len(self._starts.rows) >= LEAST_STARTS:
                self._first_starts = self._starts.rows

    def add_to_range(self, values: NDArray[Any]) -> None:
        """Widen the range by new observations."""
        np.minimum(self._lowest, _as_floats(values.min(0)), out=self._lowest)
        np.maximum(self._highest, _as_floats(values.max(0)), out=self._highest)

    def range(self) -> SensorRange:
        """Return the range of all observations so far."""
        return SensorRange(
            lowest=self._by_column(self._lowest[None]).min(0) + 0,  # which turns -0 into 0
            highest=self._by_column(self._highest[None]).max(0) + 0,
            varies=self._by_column((self._highest > self._lowest)[None]).sum(0) > 0,
        )

    def evidence(self) -> SensorEvidence:
        """Sum up what it has seen. At least one row must have been sampled."""
        recent = self._by_column(self._recent.rows)
        return SensorEvidence(
            name=self._name,
            spec=self._spec,
            range=self.range(),
            size=np.sqrt(np.square(recent, dtype=np.float64).mean(0)).astype(np.float32),
            whole=(recent == recent.round()).all(0),
            drift=self._drift(recent.shape[1]),
        )

    def histograms(self) -> list[Histogram]:
        """Describe the sample: each number of a vector, or else the sensor as a whole."""
        rows = self._recent.rows
        if rows.ndim == 2 and rows.shape[1] <= MOST_HISTOGRAMS:
            return histograms([f"{self._label}[{index}]" for index in range(rows.shape[1])], rows)
        return histograms([self._label], rows.reshape(-1, 1))

    def _by_column(self, rows: NDArray[Any]) -> NDArray[Any]:
        if len(self._spec.shape) == 3:
            rows = np.moveaxis(rows, 1, -1)  # the channels
        return rows.reshape(-1, rows.shape[-1])

    def _drift(self, columns: int) -> Floats:
        """Compare the first episodes' first observations with the latest ones'.

        Learning moves what an agent sees later in an episode, but not how the episode begins.
        """
        if self._first_starts is None:
            return np.zeros(columns, np.float32)
        first, latest = (s.astype(np.float64) for s in (self._first_starts, self._starts.rows))
        shift = latest.mean(0) - first.mean(0)
        beyond_noise = np.abs(shift) > DRIFT_DEVIATIONS * (first.std(0) + latest.std(0))
        return np.where(beyond_noise, shift, 0).astype(np.float32)


def monitors_for(spec: BehaviorSpec) -> dict[int, SensorMonitor]:
    """Make a monitor for each sensor, by index. An external policy's later ones are its masks."""
    sensors = enumerate(spec.sensors[: 1 if spec.own else None])
    return {index: SensorMonitor(each, index) for index, each in sensors if math.prod(each.shape)}


def _as_floats(values: NDArray[Any]) -> Floats:
    """Return the values as a network gets them."""
    return values / np.float32(255) if values.dtype == np.uint8 else values
