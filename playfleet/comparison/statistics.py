"""Estimates from a handful of seeds."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

Floats = NDArray[np.float64]

CONFIDENCE = 0.95
RESAMPLES = 2000
WINDOW = 0.1  # a statistic is averaged over this last part of the run so far


class Difference(NamedTuple):
    value: float
    margin: float | None  # noise alone gives a larger one in 1 of 20 cases; None for a single run


def trailing_mean(
    positions: Floats, values: Floats, at: ArrayLike, window: float = WINDOW
) -> Floats:
    """The mean of the values in the window up to `at`, or else the last one before it, or NaN."""
    ends = np.searchsorted(positions, at, "right")
    starts = np.searchsorted(positions, np.multiply(at, 1 - window) * (1 + 1e-12), "right")
    starts = np.minimum(starts, ends - 1)
    sums = np.concatenate([[0], np.cumsum(values)])
    return np.where(ends > 0, (sums[ends] - sums[starts]) / (ends - starts), np.nan)


def interquartile_mean(scores: ArrayLike) -> Floats:
    """Along the last axis, without the lowest and the highest quarter (Agarwal et al. 2021)."""
    ordered = np.sort(scores)
    count = ordered.shape[-1]
    return np.asarray(ordered[..., count // 4 : count - count // 4].mean(-1))


def bootstrap_interval(scores: Floats) -> tuple[Floats, Floats]:
    """Percentiles of the interquartile mean, with the last axis drawn again with replacement."""
    count, tail = scores.shape[-1], (1 - CONFIDENCE) / 2
    draws = np.random.default_rng(0).integers(count, size=(RESAMPLES, count))
    low, high = np.quantile(interquartile_mean(np.sort(scores)[..., draws]), [tail, 1 - tail], -1)
    return low, high


def difference(first: Floats, second: Floats) -> Difference:
    """Between two interquartile means, by Yuen's test: Welch's, for trimmed means.

    Bootstrap intervals are too narrow to judge by. Those of two seeds against two of the same
    settings lie apart in one case of three.
    """
    value = float(interquartile_mean(first) - interquartile_mean(second))
    if min(len(first), len(second)) < 2:
        return Difference(value, None)
    variances, degrees = np.transpose([_squared_error(first), _squared_error(second)])
    if not (total := variances.sum()):
        return Difference(value, 0.0)
    pooled = 1 / ((variances / total) ** 2 / degrees).sum()
    return Difference(value, student_quantile(pooled) * float(total) ** 0.5)


def _squared_error(scores: Floats) -> tuple[float, int]:
    """Of the interquartile mean, with its degrees of freedom."""
    ordered, cut = np.sort(scores), len(scores) // 4
    winsorized, kept = ordered.clip(ordered[cut], ordered[-1 - cut]), len(scores) - 2 * cut
    return float(winsorized.var()) * len(scores) / (kept * (kept - 1)), kept - 1


def student_quantile(degrees: float) -> float:
    """The two-sided bound at CONFIDENCE. As an angle, t has the density cos^(degrees - 1)."""
    degrees = min(max(degrees, 1), 10_000)  # past that, only the fourth decimal would change
    edges = np.linspace(0, np.pi / 2, 20_001)
    mass = np.cumsum(np.cos((edges[:-1] + edges[1:]) / 2) ** (degrees - 1))
    return float(degrees**0.5 * np.tan(np.interp(CONFIDENCE, mass / mass[-1], edges[1:])))
