import math
from dataclasses import replace

import numpy as np
import pytest
from pytest import approx

from playfleet.core.specs import ActionSpec, SensorSpec
from playfleet.diagnosis.histograms import histograms
from playfleet.diagnosis.sensor_monitor import SensorMonitor
from playfleet.diagnosis.step_monitor import StepMonitor, action_deviation
from tests.diagnosis.games import Seek
from tests.learning.harness import Player, start

NONE = np.array([], np.int64)


def played(mistake="", exchanges=64, **behavior):
    game = Seek(mistake)
    learner, _ = start(game.spec, **behavior)
    return game.spec, Player(game).play(learner.weights("Seek"), exchanges), learner


def test_a_histogram_has_equal_bins_and_takes_any_finite_value():
    sample = np.array([[0, 7, -3e38], [0.04, 7, 0], [0.5, 7, 0], [1, 7, 3e38]], np.float32)
    spread, constant, huge = histograms("abc", sample)
    assert (spread.minimum, spread.maximum, spread.mean) == (0, 1, approx(0.385))
    assert {bin: n for bin, n in enumerate(spread.counts) if n} == {0: 2, 10: 1, 19: 1}
    assert (constant.counts[0], constant.deviation) == (4, 0)
    assert sum(huge.counts) == 4
    assert math.isfinite(huge.deviation)


def test_one_change_between_samples_is_seen():
    monitor, values = SensorMonitor(SensorSpec("flags", (3,)), 0), np.zeros((1000, 3), np.float32)
    values[777, 1] = 1
    monitor.add(values, np.array([0]), NONE)
    assert monitor.range().varies.tolist() == [False, True, False]


def test_a_still_picture_is_constant_and_bytes_count_as_the_network_sees_them():
    monitor = SensorMonitor(SensorSpec("camera", (2, 4, 4), "uint8"), 0)
    frames = np.tile(np.arange(224, 256, dtype=np.uint8).reshape(2, 4, 4), (5, 1, 1, 1))
    monitor.add(frames, np.array([0]), NONE)
    assert monitor.range().varies.tolist() == [False, False]
    assert monitor.range().highest == approx([239 / 255, 1])
    assert [each.name for each in monitor.histograms()] == ["camera"]


@pytest.mark.parametrize(("squash", "expected"), [("clip", 0.5), ("tanh", 1.5)])
def test_the_deviation_follows_from_the_log_probabilities(squash, expected):
    spec, fragment, _ = played(exchanges=1)
    one_deviation_out = -0.5 - math.log(1.5 * math.sqrt(math.tau))
    fragment = replace(fragment, log_probs=np.full_like(fragment.log_probs, one_deviation_out))
    assert action_deviation(fragment, spec, squash) == approx(expected)
    assert action_deviation(fragment, replace(spec, actions=ActionSpec(0, (2,))), squash) is None


def test_evidence_is_due_now_and_then_and_its_size_does_not_grow():
    spec, fragment, _ = played("wrong-mask")
    monitor = StepMonitor(spec, "clip")
    due = [monitor.add(fragment, 2048 * n, last=n == 5) for n in range(1, 6)]
    assert [each and each.steps for each in due] == [None, 4096, None, 8192, 10_240]
    assert {sum(each.counts) for e in due[1::2] for each in e.distributions.sensors} == {512}
    (branch,) = due[1].branches
    assert branch.taken.tolist() == (2 * np.bincount(fragment.discrete[:, 0])).tolist()
    assert branch.ever_allowed.tolist() == [True, True, True, False, True]
    assert due[1].entropy_share == approx(1, abs=0.02)  # an untrained policy is uniform


@pytest.mark.parametrize(("rate", "moves"), [(1e-12, False), (0.03, True)])
def test_an_update_reports_how_far_it_moved_the_policy(rate, moves):
    _, fragment, learner = played(hyperparameters={"learning_rate": rate, "batch_size": 256})
    learner.accept("Seek", fragment)
    metrics = learner.update("Seek").metrics
    assert (metrics["Policy/Approximate KL"] > 1e-3) == moves
    assert (metrics["Policy/Clip Fraction"] > 0) == moves
    assert metrics["Policy/Action Deviation"] == approx(0.6, rel=0.05)
    assert metrics["Policy/Explained Variance"] == approx(0, abs=0.2)
    assert metrics["Policy/Gradient Norm"] > 0
