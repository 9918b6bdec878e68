"""Measures a behavior's steps as the learner gets them: its sensors, actions and rewards."""

import math
from itertools import accumulate

import numpy as np

from playfleet.core.arrays import Floats, Ints
from playfleet.core.evidence import BranchEvidence, Evidence
from playfleet.core.findings import Distributions, Histogram
from playfleet.core.fragment import Fragment
from playfleet.core.policy import Squash
from playfleet.core.specs import BehaviorSpec
from playfleet.diagnosis.histograms import histograms
from playfleet.diagnosis.sensor_monitor import SAMPLED_ROWS, Sample, monitors_for
from playfleet.policy.graph import CLIP_RANGE

# Evidence is due after a twentieth of the steps so far, within these bounds.
SHORTEST_PERIOD, LONGEST_PERIOD = 4096, 65_536
AT_BOUND = 0.95  # an action of this size or more
_UNIT_NORMAL_ENTROPY = 0.5 * math.log(math.tau * math.e)


def action_deviation(fragment: Fragment, spec: BehaviorSpec, squash: Squash) -> float | None:
    """Estimate the noise in continuous actions from their log-probabilities, if there are any.

    It is a geometric mean, in the game's units before any clipping or tanh.
    """
    if not spec.actions.continuous or spec.own:  # an external policy's heads are of mixed kinds
        return None
    entropy = -float(fragment.log_probs[:, : spec.actions.continuous].mean())
    return math.exp(entropy - _UNIT_NORMAL_ENTROPY) / (CLIP_RANGE if squash == "clip" else 1)


class StepMonitor:
    """Follows one behavior, in memory that does not grow."""

    def __init__(self, spec: BehaviorSpec, squash: Squash) -> None:
        self._spec, self._squash = spec, squash
        self._random = np.random.default_rng(0)
        self._sensors = monitors_for(spec)
        self._continuous = Sample((spec.actions.continuous,), SAMPLED_ROWS)
        self._branch_starts = np.array([0, *accumulate(spec.actions.branches)])
        self._ever_allowed = np.zeros(self._branch_starts[-1], bool)
        self._steps = self._nonzero_rewards = self._rewarded = 0
        self._deviation: float | None = None
        self._begin_period()

    def add(self, fragment: Fragment, step: int, last: bool) -> Evidence | None:
        """Measure the steps that lead up to `step`. Returns evidence now and then, and `last`."""
        self._steps += len(fragment)
        share = SAMPLED_ROWS / max(self._period, len(fragment))
        sampled = self._random.choice(len(fragment), math.ceil(share * len(fragment)))
        starts = np.flatnonzero(fragment.timesteps == 0)
        for index, sensor in self._sensors.items():
            sensor.add(fragment.observations[index], sampled, starts)
        self._continuous.add(fragment.continuous, sampled)
        self._deviation = action_deviation(fragment, self._spec, self._squash)
        if self._spec.actions.branches:
            self._add_choices(fragment, sampled)
        rewards = fragment.rewards + fragment.group_rewards
        self._nonzero_rewards += int(np.count_nonzero(rewards))
        self._rewarded += int(np.count_nonzero(rewards > np.median(rewards)))
        if self._steps < self._due_at and not last:
            return None
        evidence = self._evidence(step)
        self._begin_period()
        return evidence

    def _begin_period(self) -> None:
        self._period = min(max(self._steps // 20, SHORTEST_PERIOD), LONGEST_PERIOD)
        self._due_at = self._steps + self._period
        self._taken = np.zeros(self._branch_starts[-1], np.int64)
        self._entropy = self._most_entropy = 0.0

    def _add_choices(self, fragment: Fragment, sampled: Ints) -> None:
        starts = self._branch_starts[:-1]
        self._taken += np.bincount((fragment.discrete + starts).ravel(), minlength=len(self._taken))
        if not self._ever_allowed.all():
            self._ever_allowed |= fragment.action_mask.any(0)
        allowed = np.add.reduceat(fragment.action_mask[sampled], starts, 1, np.int64)
        self._most_entropy += np.log(np.maximum(allowed, 1)).sum()
        self._entropy -= float(fragment.log_probs[sampled, self._spec.actions.continuous :].sum())

    def _evidence(self, step: int) -> Evidence:
        actions = self._in_game_units(self._continuous.rows)
        bounded = actions[:, :0] if self._spec.own else actions
        spans = zip(self._branch_starts, self._branch_starts[1:], strict=False)
        branches = [
            BranchEvidence(self._taken[a:b], self._ever_allowed[a:b].copy()) for a, b in spans
        ]
        of_actions = histograms([f"action {index}" for index in range(actions.shape[1])], actions)
        of_actions += [_of_choices(index, branch.taken) for index, branch in enumerate(branches)]
        of_sensors = [each for sensor in self._sensors.values() for each in sensor.histograms()]
        return Evidence(
            steps=self._steps,
            sensors=[sensor.evidence() for sensor in self._sensors.values()],
            at_lower_bound=(bounded <= -AT_BOUND).mean(0),
            at_upper_bound=(bounded >= AT_BOUND).mean(0),
            deviation=self._deviation,
            branches=branches,
            entropy_share=self._entropy / self._most_entropy if self._most_entropy else None,
            nonzero_rewards=self._nonzero_rewards,
            rewarded=self._rewarded,
            distributions=Distributions(step, tuple(of_sensors), tuple(of_actions)),
        )

    def _in_game_units(self, samples: Floats) -> Floats:
        if self._spec.own:
            return samples
        return np.tanh(samples) if self._squash == "tanh" else (samples / CLIP_RANGE).clip(-1, 1)


def _of_choices(index: int, taken: Ints) -> Histogram:
    choices = np.arange(len(taken))
    mean = float(np.average(choices, weights=taken))
    deviation = math.sqrt(np.average((choices - mean) ** 2, weights=taken))
    counts = tuple(taken.tolist())
    return Histogram(f"branch {index}", 0, len(taken) - 1, mean, deviation, counts, is_branch=True)
