"""Confirming tiers, when the first measurement of a history was misleading."""

from types import SimpleNamespace

import pytest

from playfleet.comparison.ratings import Interval
from playfleet_cluster import tiers

NOISE = 5


def confirm(first, true, count=3):
    """Return the tiers' policies and recorded strengths, and which policies each round measured."""
    history = [SimpleNamespace(name=str(n), number=n) for n in range(len(first))]
    rounds = {}

    def measure(candidates, confirmation):
        rounds[confirmation] = [each.number for each in candidates]
        values = [(true if confirmation else first)[n] for n in rounds[confirmation]]
        intervals = [Interval(value, value - NOISE, value + NOISE) for value in values]
        details = [{}] * len(values)
        return tiers.Strengths(intervals, lambda a, b: values[a] - values[b] > NOISE, details)

    found = tiers._confirmed_tiers(history, count, measure)
    del rounds[0]
    return [(tier.policy.number, tier.strength.value) for tier in found], rounds


def test_tiers_that_hold_are_measured_only_once_more():
    assert confirm([0, 20, 50, 100], [1, 21, 51, 101]) == (
        [(0, 1), (2, 51), (3, 101)],
        {1: [0, 2, 3]},
    )


@pytest.mark.parametrize(
    ("true", "middle"), [([0, 40, 98, 99, 100], 1), ([0, 1, 2, 60, 100], 3)], ids=["top", "bottom"]
)
def test_a_tier_that_proves_like_another_is_replaced_from_its_far_side(true, middle):
    found, rounds = confirm([0, 30, 50, 60, 100], true)
    assert found == [(0, 0), (middle, true[middle]), (4, 100)]
    assert rounds == {1: [0, 2, 4], 2: [0, middle, 4]}


def test_a_strongest_policy_that_proves_weak_rules_out_no_other():
    found, _ = confirm([0, 30, 50, 60, 100], [0, 30, 50, 60, 1])
    assert found == [(0, 0), (1, 30), (3, 60)]


def test_a_history_of_two_strengths_gives_two_tiers_after_a_bounded_search():
    found, rounds = confirm([0, 10, 20, 30, 40, 50, 100], [0, 99, 99, 99, 99, 99, 100])
    assert found == [(0, 0), (6, 100)]
    assert rounds == {1: [0, 5, 6], 2: [0, 4, 6], 3: [0, 3, 6]}


def test_equal_policies_give_no_tiers():
    assert confirm([0, 50, 100], [7, 8, 9]) == ([], {1: [0, 1, 2]})
