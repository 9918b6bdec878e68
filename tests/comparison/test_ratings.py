"""Ratings, their intervals and tiers, on simulated games whose true strengths are known."""

from itertools import combinations

import numpy as np
import pytest

from playfleet.comparison.ratings import ELO, MEAN_RATING, Pairing, circles, rate
from playfleet.comparison.standings import Standings
from playfleet.comparison.tiers import choose_tiers, ladder

TRUTH = np.array([-250, -50, 0, 300])


def play(rng, a, b, games, lead, edge=0.0, paired=False, draws=0.0):
    """With `paired`, both sides get the same luck. Draws leave the expected points as they are."""
    luck = rng.random((2, games // 2))
    if paired:
        luck[1] = 1 - luck[0]
    chances = 1 / (1 + np.exp(-np.array([[lead + edge], [lead - edge]]) / ELO))
    band = draws * np.minimum(chances, 1 - chances)
    points = 0.5 * (luck < chances - band) + 0.5 * (luck < chances + band)
    return Pairing(a, b, *points.tolist())


def test_numbers_worked_out_by_hand():
    three_in_four = Pairing(0, 1, [1, 1, 1, 0] * 100, [1, 0, 1, 1] * 100)
    assert rate([three_in_four], 2).difference(0, 1).value == pytest.approx(190.85, abs=0.1)
    assert Pairing(0, 1, [1] * 5, [1] * 5).score() == pytest.approx((1, 0.7225, 1), abs=1e-4)
    assert three_in_four.reversed().score().value == 0.25


@pytest.mark.parametrize(
    "game", [{}, {"edge": 200}, {"edge": 100, "paired": True}, {"draws": 0.8}], ids=str
)
def test_intervals_cover_the_truth_at_their_rate(game):
    rng, covered, scores = np.random.default_rng(0), [], []
    lead, edge = TRUTH[3] - TRUTH[2], game.get("edge", 0)
    true_score = np.mean(1 / (1 + np.exp(-np.array([lead + edge, lead - edge]) / ELO)))
    for _ in range(300):
        pairs = combinations(range(4), 2)
        pairings = [play(rng, a, b, 100, TRUTH[a] - TRUTH[b], **game) for a, b in pairs]
        intervals = map(rate(pairings, 4).interval, range(4))
        covered += [
            i.low <= MEAN_RATING + t <= i.high for i, t in zip(intervals, TRUTH, strict=True)
        ]
        _, low, high = pairings[-1].reversed().score()
        scores.append(low <= true_score <= high)
    assert 0.93 <= np.mean(covered) <= 0.98
    assert 0.92 <= np.mean(scores) <= 0.99


def test_equals_are_within_noise_however_large_the_first_sides_edge():
    rng = np.random.default_rng(1)
    told_apart = [play(rng, 0, 1, 100, 0, edge=300).winner is not None for _ in range(1000)]
    assert np.mean(told_apart) < 0.07
    assert Pairing(0, 1, [1] * 50, [0] * 50).winner is None


def test_an_unbeaten_policy_has_a_finite_rating_and_is_ahead():
    sweep = [1] * 20
    standings = Standings(
        "abc", [Pairing(a, b, sweep, sweep) for a, b in combinations(range(3), 2)]
    )
    assert standings.ranking == [0, 1, 2]
    assert np.isfinite(standings.ratings.covariance).all()
    assert standings.conclusions() == ["a is the strongest."]


def test_a_circle_is_named_and_noise_makes_none():
    wins, even = [1] * 20, [1, 0] * 10
    pairings = [Pairing(a, b, wins, wins) for a, b in [(0, 2), (2, 1), (1, 0), (0, 3)]]
    standings = Standings(["rock", "paper", "scissors", "<b>"], pairings)
    assert "rock beats scissors, which beats paper, which beats rock" in standings.conclusions()[-1]
    assert not any("strongest" in sentence for sentence in standings.conclusions())
    assert "<td>&lt;b&gt;</td>" in standings.page()
    assert circles([*pairings[:2], Pairing(1, 0, [*even, 1], even)]) == []


@pytest.mark.parametrize(
    ("strengths", "noise", "count", "expected"),
    [
        ([0, 9, 4, 5, 10, 8], 1, 3, [0, 3, 4]),
        ([0, 1, 3, 7, 9], 0.5, 4, [0, 2, 3, 4]),
        ([0, 9.5, 9.9, 10], 1, 3, [0, 3]),
        ([5, 5.1, 4.9], 1, 3, [1]),
    ],
)
def test_tiers_are_evenly_spread_and_told_apart(strengths, noise, count, expected):
    def is_ahead(above, below):
        return strengths[above] - strengths[below] > noise

    assert choose_tiers(strengths, is_ahead, count) == expected


def test_a_ladder_has_no_pair_twice():
    assert ladder(5) == [(0, 1), (1, 2), (2, 3), (3, 4), (0, 2), (2, 4)]
    assert all(len(set(ladder(n))) == len(ladder(n)) < 2 * n for n in range(2, 40))
