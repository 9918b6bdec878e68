"""Models of version 2, as ML-Agents' earlier trainers wrote them."""

from dataclasses import replace

import numpy as np
import pytest

from playfleet.core.errors import PlayfleetError
from playfleet.core.specs import ActionSpec
from playfleet.inference.policies import resolve
from playfleet.rollout.model_file import open_policy
from tests.evaluation.onnx_files import model_file
from tests.evaluation.test_policies import spec


def says(continuous, size, memory=0):
    names = "version_number", "memory_size", "is_continuous_control", "action_output_shape"
    return {name: [n] for name, n in zip(names, (2, memory, continuous, size), strict=True)}


def actor(path, game, deterministic):
    return open_policy(resolve(path).weights(game, deterministic), np.random.default_rng(0))


def decide(actor, *observations, allowed=None):
    observations = [np.float32(values) for values in observations]
    return actor.act(observations, allowed, np.zeros((len(observations[0]), 0), np.float32))


@pytest.mark.parametrize("deterministic", [False, True])
def test_a_continuous_action_is_passed_on_as_it_is(tmp_path, deterministic):
    nodes, constants = [("MatMul", "vector_observation,w", "action")], says(1, 2)
    weights = {"w": [[1, 0], [0, 0], [0, 1]]}
    inputs = {"vector_observation": ["batch", 3]}
    path = model_file(tmp_path, nodes, inputs, ["action", *constants], constants | weights)
    playing = actor(path, spec(ActionSpec(2), (2,), (1,)), deterministic)
    assert decide(playing, [[0.5, 9]], [[-3]]).actions.continuous.tolist() == [[0.5, -3]]


def test_one_with_noise_inside_can_only_sample(tmp_path):
    nodes, constants = [("RandomNormalLike", "vector_observation", "action")], says(1, 2)
    inputs = {"vector_observation": ["batch", 2]}
    path = model_file(tmp_path, nodes, inputs, ["action", *constants], constants)
    with pytest.raises(PlayfleetError, match="can only sample"):
        actor(path, spec(ActionSpec(2), (2,)), True)


def test_a_discrete_action_is_drawn_from_log_probabilities(tmp_path):
    nodes = [("Mul", "vector_observation,action_masks", "odds"), ("Log", "odds", "action")]
    inputs = {"vector_observation": ["batch", 5], "action_masks": ["batch", 5]}
    path = model_file(tmp_path, nodes, inputs, ["action", *says(0, 5)], says(0, 5))
    game, odds = spec(ActionSpec(0, (3, 2)), (5,)), [[0.1, 0.6, 0.3, 0.2, 0.8]] * 2000
    allowed = np.tile([True, False, True, True, True], (2000, 1))
    drawn = decide(actor(path, game, False), odds, allowed=allowed).discrete
    assert drawn.mean(axis=0) == pytest.approx([2 * 0.75, 0.8], abs=0.05)
    assert decide(actor(path, game, True), odds).discrete[0].tolist() == [1, 1]


def test_tensorflows_takes_noise_and_images_with_channels_last(tmp_path):
    nodes = [
        ("Flatten", "visual_observation_0:0", "pixels"),
        ("Add", "pixels,epsilon:0", "action:0"),
    ]
    inputs = {"visual_observation_0:0": ["batch", 1, 2, 2], "epsilon:0": ["batch", 4]}
    constants = {f"{name}:0": value for name, value in says(1, 4).items()}
    path = model_file(tmp_path, nodes, inputs, ["action:0"], constants, "tf2onnx")
    game, images = spec(ActionSpec(4), (2, 1, 2)), [[[[1, 2]], [[3, 4]]]] * 1000
    assert decide(actor(path, game, True), images).continuous[0].tolist() == [1, 3, 2, 4]
    spread = decide(actor(path, game, False), images).continuous.std(axis=0)
    assert spread == pytest.approx([1] * 4, abs=0.1)


@pytest.mark.parametrize("first_trainer", [False, True])
def test_memory_is_carried_for_each_agent(tmp_path, first_trainer):
    """An LSTM with its gates open, whose cell adds up the tanh of what it sees."""
    memory = "memories" if first_trainer else "recurrent_in"
    nodes = [
        ("Unsqueeze", "vector_observation", "x", {"axes": [0]}),
        ("Slice", memory, "h", {"axes": [2], "starts": [0], "ends": [1]}),
        ("Slice", memory, "c", {"axes": [2], "starts": [1], "ends": [2]}),
        ("LSTM", "x,w,r,b,,h,c", "y,next_h,next_c", {"hidden_size": 1}),
        ("Squeeze", "next_c", "action", {"axes": [0]}),
        *[("Concat", "next_h,next_c", "recurrent_out", {"axis": 2})] * (not first_trainer),
    ]
    weights = {"w": [[[0], [0], [0], [1]]], "r": np.zeros((1, 4, 1)), "b": [[30] * 3 + [0] * 5]}
    inputs = {"vector_observation": ["batch", 1], memory: ["batch", 1, 2]}
    outputs = ["action", *says(1, 1), *["recurrent_out"] * (not first_trainer)]
    path = model_file(tmp_path, nodes, inputs, outputs, says(1, 1, memory=2) | weights)
    playing = actor(path, replace(spec(ActionSpec(1), (1,)), plugin="1.6.0-preview"), False)
    seen, state = [np.arctanh(np.float32([[0.1], [-0.2], [0.3]]))], np.zeros((3, 2), np.float32)
    second = playing.act(seen, None, playing.act(seen, None, state).memory)
    assert second.continuous.ravel() == pytest.approx([0.2, -0.4, 0.6], abs=1e-4)
