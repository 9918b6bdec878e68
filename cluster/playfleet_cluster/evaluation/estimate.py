"""A mean return, and how far it can be trusted."""

from collections import Counter
from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np

from playfleet.comparison.statistics import student_quantile


class Estimate(NamedTuple):
    mean: float | None = None
    std: float | None = None  # of single episodes
    low: float | None = None  # the confidence interval of the mean
    high: float | None = None


def estimate(values: Sequence[float], weights: Sequence[float]) -> Estimate:
    """Student's interval. Unequal weights make the sample count as smaller (Kish's size)."""
    if len(values) < 2:
        return Estimate(values[0], 0.0) if values else Estimate()
    mean = float(np.average(values, weights=weights))
    std = float(np.sqrt(np.cov(values, aweights=weights)))
    size = float(np.sum(weights) ** 2 / np.square(weights).sum())
    margin = student_quantile(size - 1) * std / size**0.5
    return Estimate(mean, std, mean - margin, mean + margin)


def equal_slots(slots: Sequence[Hashable]) -> list[float]:
    """Weights under which each slot counts the same, however many episodes it has finished.

    Within a fixed number of steps, a slot that happens on short episodes finishes more. Yet those
    of one slot are exchangeable, so their mean is unbiased as long as there is at least one.
    """
    counts = Counter(slots)
    return [1 / counts[slot] for slot in slots]
