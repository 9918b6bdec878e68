"""Rates policies from the games between them, with intervals, and finds circles of wins."""

import math
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from playfleet.comparison.statistics import CONFIDENCE, Floats

MEAN_RATING = 1200.0  # where self-play's ELO starts
ELO = 400 / math.log(10)  # rating points for each unit of log-odds

_Z = NormalDist().inv_cdf((1 + CONFIDENCE) / 2)
_PRIOR_PRECISION = (ELO / 1000) ** 2  # keeps the rating of an unbeaten policy finite
_PRIOR_PAIRS = 4  # of games that vary as coin tosses do, since a few real ones may all agree


class Interval(NamedTuple):
    """An estimate, and its 95% confidence interval."""

    value: float
    low: float
    high: float


@dataclass(frozen=True, slots=True)
class Pairing:
    """The games between two policies, as the points of `policy`: 1, 0.5 or 0 for each.

    The nth games of the two sides had the same seed, and so need not be independent.
    """

    policy: int
    opponent: int
    first_side: Sequence[float]
    second_side: Sequence[float]

    @property
    def points(self) -> list[float]:
        """The points of all games."""
        return [*self.first_side, *self.second_side]

    @property
    def winner(self) -> int | None:
        """The policy that is ahead, or None if the difference is within noise."""
        _, low, high = self.score()
        return self.policy if low > 0.5 else self.opponent if high < 0.5 else None

    def reversed(self) -> "Pairing":
        """The same games, from the opponent's side."""
        first, second = ([1 - p for p in side] for side in (self.second_side, self.first_side))
        return Pairing(self.opponent, self.policy, first, second)

    def score(self) -> Interval:
        """The mean points, with Wilson's interval at the games' effective number."""
        games, mean = len(self.points), float(np.mean(self.points))
        size = float(games)
        if coin := mean * (1 - mean):
            size = games**2 * coin / self.covariance(np.full(2, mean)).sum()
        center = (mean + _Z**2 / (2 * size)) / (1 + _Z**2 / size)
        margin = _Z * math.sqrt(coin / size + (_Z / (2 * size)) ** 2) / (1 + _Z**2 / size)
        return Interval(
            mean, max(min(center - margin, mean), 0), min(max(center + margin, mean), 1)
        )

    def covariance(self, chances: Floats) -> Floats:
        """The covariance of the two sides' total points.

        It is drawn a little toward that of independent games, which are won with these `chances`.
        """
        sides = self.first_side, self.second_side
        pairs = min(map(len, sides))
        residuals = np.array([side[:pairs] for side in sides], float).reshape(2, pairs)
        residuals -= residuals.sum(1, keepdims=True) / max(pairs, 1)
        squares = residuals @ residuals.T + _PRIOR_PAIRS * np.diag(chances * (1 - chances))
        games = np.array([[len(sides[0]), pairs], [pairs, len(sides[1])]])
        covariance: Floats = games * squares / (max(pairs - 1, 0) + _PRIOR_PAIRS)
        return covariance


@dataclass(frozen=True, slots=True)
class Ratings:
    """Ratings on the ELO scale, whose mean is MEAN_RATING, and their covariance."""

    values: Floats
    covariance: Floats

    @property
    def order(self) -> list[int]:
        """The policies, strongest first."""
        return sorted(range(len(self.values)), key=lambda policy: -self.values[policy])

    def interval(self, policy: int) -> Interval:
        """A policy's rating."""
        return _normal(self.values[policy], self.covariance[policy, policy])

    def difference(self, policy: int, other: int) -> Interval:
        """How far one policy is rated above another."""
        signs = np.zeros(len(self.values))
        signs[[policy, other]] = 1, -1
        return _normal(float(signs @ self.values), float(signs @ self.covariance @ signs))


def rate(pairings: Sequence[Pairing], policies: int) -> Ratings:
    """Fit the Bradley-Terry model, with a term for the first side's edge. A draw is half a win.

    The covariance is the sandwich estimate, which holds with draws and with paired seeds too.
    """
    design = np.zeros((len(pairings), 2, policies + 1))  # the log-odds of each side of each pair
    for rows, pairing in zip(design, pairings, strict=True):
        rows[:, pairing.policy], rows[:, pairing.opponent], rows[:, -1] = 1, -1, (1, -1)
    sides = [side for pairing in pairings for side in (pairing.first_side, pairing.second_side)]
    games, points = np.array([[len(side), sum(side)] for side in sides], float).reshape(-1, 2).T
    terms, prior = design.reshape(-1, policies + 1), _PRIOR_PRECISION * np.eye(policies + 1)
    strengths = np.zeros(policies + 1)
    for _ in range(200):  # Newton's method, in steps that cannot overshoot far
        chances = 1 / (1 + np.exp(-terms @ strengths))
        curvature = (terms.T * games * chances * (1 - chances)) @ terms + prior
        step = np.linalg.solve(curvature, terms.T @ (points - games * chances) - prior @ strengths)
        strengths += step / max(1, np.abs(step).max())
        if np.abs(step).max() < 1e-9:
            break
    noise = prior.copy()
    for rows, pairing, pair in zip(design, pairings, chances.reshape(-1, 2), strict=True):
        noise += rows.T @ pairing.covariance(pair) @ rows
    centered = ELO * (np.eye(policies) - 1 / policies)
    sensitivity = centered @ np.linalg.inv(curvature)[:-1]
    return Ratings(MEAN_RATING + centered @ strengths[:-1], sensitivity @ noise @ sensitivity.T)


def circles(pairings: Sequence[Pairing]) -> list[list[int]]:
    """Find circles in which each policy beats the next beyond noise, and the last the first.

    Every policy that is in a circle appears in at least one of those returned.
    """
    beaten: dict[int, list[int]] = {}
    for pairing in pairings:
        if (winner := pairing.winner) is not None:
            beaten.setdefault(winner, []).append(pairing.policy + pairing.opponent - winner)
    found: list[list[int]] = []
    for start in sorted(beaten):
        if not any(start in circle for circle in found) and (circle := _way_back(beaten, start)):
            found.append(circle)
    return found


def _way_back(beaten: dict[int, list[int]], start: int) -> list[int]:
    """Return the shortest chain of wins from a policy to itself, or an empty one."""
    paths, reached = deque([[start]]), {start}
    while paths:
        path = paths.popleft()
        for loser in beaten.get(path[-1], ()):
            if loser == start:
                return path
            if loser not in reached:
                reached.add(loser)
                paths.append([*path, loser])
    return []


def _normal(value: float, variance: float) -> Interval:
    margin = _Z * math.sqrt(max(variance, 0))
    return Interval(float(value), float(value - margin), float(value + margin))
