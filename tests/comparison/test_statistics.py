import numpy as np
import pytest
from pytest import approx

from playfleet.comparison.statistics import (
    bootstrap_interval,
    difference,
    interquartile_mean,
    trailing_mean,
)


@pytest.mark.parametrize(
    ("scores", "mean"),
    [([7], 7), ([1, 2, 9], 4), ([100, 2, 4, -50], 3), ([7, 1, 2, 100, 3, 4, 5, 6], 4.5)],
)
def test_the_interquartile_mean_drops_a_whole_quarter_at_each_end(scores, mean):
    assert interquartile_mean(scores) == mean


def test_the_bootstrap_interval_is_that_of_the_exact_resampling_distribution():
    assert bootstrap_interval(np.array([0.0, 10])) == (0, 10)
    # The 8 is drawn three times or more in 6.7% of resamples, and four or more in 1.1%.
    # With three, one is among the middle four.
    assert bootstrap_interval(np.array([0.0] * 7 + [8])) == (0, 2)


def test_a_score_is_the_mean_over_the_last_tenth_or_else_the_last_value():
    steps, values = np.array([50.0, 90, 91, 100, 101]), np.array([1.0, 1000, 4, 6, 1000])
    assert trailing_mean(steps, values, [49, 50, 80, 100]) == approx([np.nan, 1, 1, 5], nan_ok=True)


def test_differences_by_hand():
    # Each mean has the variance 1/3, and t at 4 degrees of freedom is 2.776.
    apart = difference(np.array([11.0, 12, 13]), np.array([1.0, 2, 3]))
    assert apart == approx((10, 2.776 * (2 / 3) ** 0.5), abs=1e-3)
    # Winsorized 4, 4, 6, 6: squares of 4 over 2 x 1, and t at 1 degree is 12.706.
    trimmed = difference(np.array([0.0, 4, 6, 100]), np.array([1.0, 1]))
    assert trimmed == approx((4, 12.706 * 2**0.5), abs=1e-2)
    assert difference(np.array([5.0, 5]), np.array([5.0, 5])) == (0, 0)
    assert difference(np.array([9.0]), np.array([1.0, 2])) == (7.5, None)


@pytest.mark.parametrize("seeds", [2, 3, 5, 10])
def test_equal_settings_are_seldom_told_apart(seeds):
    pairs = np.random.default_rng(1).normal(size=(500, 2, seeds))
    gaps = [difference(*pair) for pair in pairs]
    assert 0.005 < np.mean([abs(gap) > noise for gap, noise in gaps]) < 0.075
