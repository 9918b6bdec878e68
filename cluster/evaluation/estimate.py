"""A mean return, and how far it can be trusted."""

from collections import Counter
from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np

CONFIDENCE = 0.95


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


def student_quantile(degrees: float) -> float:
    """The two-sided bound at CONFIDENCE. As an angle, t has the density cos^(degrees - 1)."""
    degrees = min(max(degrees, 1), 10_000)  # past that, only the fourth decimal would change
    edges = np.linspace(0, np.pi / 2, 20_001)
    mass = np.cumsum(np.cos((edges[:-1] + edges[1:]) / 2) ** (degrees - 1))
    return float(degrees**0.5 * np.tan(np.interp(CONFIDENCE, mass / mass[-1], edges[1:])))
