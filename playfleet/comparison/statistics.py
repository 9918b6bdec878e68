"""Statistics for comparing groups of only a few seeds."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

Floats = NDArray[np.float64]

CONFIDENCE = 0.95
RESAMPLES = 2000
WINDOW = 0.1  # a statistic is averaged over this last part of the run so far


class Difference(NamedTuple):
    """The difference between two groups' scores, and how much of it noise could explain."""

    value: float
    margin: float | None  # the 95% margin of error; None if a group has a single run


def trailing_mean(
    positions: Floats, values: Floats, at: ArrayLike, window: float = WINDOW
) -> Floats:
    """Average the values in the window that ends `at`. If it is empty, take the last or NaN."""
    ends = np.searchsorted(positions, at, "right")
    starts = np.searchsorted(positions, np.multiply(at, 1 - window) * (1 + 1e-12), "right")
    starts = np.minimum(starts, ends - 1)
    sums = np.concatenate([[0], np.cumsum(values)])
    return np.where(ends > 0, (sums[ends] - sums[starts]) / (ends - starts), np.nan)


def interquartile_mean(scores: ArrayLike) -> Floats:
    """Average the last axis without its lowest and highest quarter (Agarwal et al. 2021)."""
    ordered = np.sort(scores)
    count = ordered.shape[-1]
    return np.asarray(ordered[..., count // 4 : count - count // 4].mean(-1))


def bootstrap_interval(scores: Floats) -> tuple[Floats, Floats]:
    """Return a percentile bootstrap interval of the interquartile mean over the last axis."""
    count, tail = scores.shape[-1], (1 - CONFIDENCE) / 2
    draws = np.random.default_rng(0).integers(count, size=(RESAMPLES, count))
    low, high = np.quantile(interquartile_mean(np.sort(scores)[..., draws]), [tail, 1 - tail], -1)
    return low, high


def difference(first: Floats, second: Floats) -> Difference:
    """Compare two interquartile means by Yuen's test, which is Welch's for trimmed means.

    Bootstrap intervals are too narrow for this. With two seeds on each side and equal settings,
    they fail to overlap in one case of three.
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
    """Return the squared standard error of the interquartile mean, and its degrees of freedom."""
    ordered, trimmed = np.sort(scores), len(scores) // 4
    winsorized, kept = (
        ordered.clip(ordered[trimmed], ordered[-1 - trimmed]),
        len(scores) - 2 * trimmed,
    )
    return float(winsorized.var()) * len(scores) / (kept * (kept - 1)), kept - 1


def student_quantile(degrees: float) -> float:
    """Return the two-sided critical value of Student's t at CONFIDENCE.

    It integrates numerically: with t = sqrt(degrees) * tan(a), a has density cos^(degrees - 1).
    """
    degrees = min(max(degrees, 1), 10_000)  # past that, only the fourth decimal would change
    edges = np.linspace(0, np.pi / 2, 20_001)
    mass = np.cumsum(np.cos((edges[:-1] + edges[1:]) / 2) ** (degrees - 1))
    return float(degrees**0.5 * np.tan(np.interp(CONFIDENCE, mass / mass[-1], edges[1:])))
