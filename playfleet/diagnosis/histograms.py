"""Turns a sample of values into histograms."""

from collections.abc import Sequence

import numpy as np

from playfleet.core.arrays import Floats
from playfleet.core.findings import Histogram

BINS = 20


def histograms(names: Sequence[str], sample: Floats) -> list[Histogram]:
    """Make a histogram of each column of `sample` [row, column], all in one pass."""
    values = sample.astype(np.float64)  # the range of a float32 can overflow one
    lowest, highest = values.min(0), values.max(0)
    width = np.where(highest > lowest, highest - lowest, 1) / BINS
    bins = np.minimum(((values - lowest) / width).astype(np.int64), BINS - 1)
    bins += BINS * np.arange(len(names))
    counts = np.bincount(bins.ravel(), minlength=BINS * len(names)).reshape(-1, BINS)
    figures = np.stack([lowest, highest, values.mean(0), values.std(0)], 1).tolist()
    return [
        Histogram(name, low, high, mean, deviation, tuple(column))
        for name, (low, high, mean, deviation), column in zip(
            names, figures, counts.tolist(), strict=True
        )
    ]
