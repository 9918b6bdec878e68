"""Spaces, and the model files that are made from them."""

from dataclasses import replace
from math import inf

import numpy as np
import onnx
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal

from playfleet.core.engine import Actions, BadMessage
from playfleet.core.errors import PlayfleetError
from playfleet.core.specs import ActionSpec
from playfleet.engines import engine_kind
from playfleet.engines.spaces import Box, Choices, Flags, Spaces
from playfleet.policy.acting import OnnxPolicy
from playfleet.policy.graph import open_session
from playfleet.policy.network import Policy
from playfleet.settings.behavior import NetworkSettings
from tests.policy.kinds import MEMORY, disturb

CAMERA = Box("camera_2d", (2, 3, 4), pixels=True, channels_last=True)
OBSERVED = [
    Box("mean", (2, 2)),
    Choices("room", (3,), True),
    Choices("bag", (2, 3)),
    Flags("on", 2),
]
ACTED = [
    Choices("gear", (3,), True),
    Box("steer", (4,), (0, -inf, 5, -inf), (10, inf, inf, 0)),
    Flags("lights", 2),
]


def export(engine, spaces, squash="clip", **network):
    torch.manual_seed(0)
    network = {"hidden_units": 8, "normalize": True, "vis_encode_type": "fully_connected"} | network
    policy = Policy(spaces.spec, NetworkSettings.model_validate(network), squash)
    disturb(policy)
    weights = replace(policy.weights(0), deterministic=True)
    content = engine_kind(engine).export_model(weights, policy.reference_outputs(), {"step": "5"})
    onnx.checker.check_model(content, full_check=True)
    return policy, OnnxPolicy(weights, np.random.default_rng(0)), open_session(content), content


def test_observations_become_vectors_and_images():
    spaces = Spaces("A", [*OBSERVED, CAMERA], ACTED)
    sensed = spaces.observations([[[[1, 2], [3, 4]]], [2], [[1, 0]], [[True, False]], [range(24)]])
    assert [values[0].tolist() for values in sensed[:4]] == [
        [1, 2, 3, 4],
        [0, 0, 1],
        [0, 1, 1, 0, 0],
        [1, 0],
    ]
    assert sensed[4][0, 1].tolist() == [[1, 5, 9], [13, 17, 21]]
    assert [(v.shape[1:], v.dtype.name) for v in sensed] == [
        (sensor.shape, sensor.dtype) for sensor in spaces.spec.sensors
    ]
    assert Spaces.of(spaces.spec).spec == spaces.spec


def test_actions_are_stretched_to_their_bounds():
    spaces = Spaces("A", OBSERVED, ACTED)
    assert spaces.spec.actions == ActionSpec(4, (3, 2, 2))
    actions = Actions(np.float32([[-1] * 4, [0.5] * 4]), np.array([[2, 1, 0], [0, 0, 1]]))
    assert [values.tolist() for values in spaces.actions(actions)] == [
        [2, 0],
        [[0, -1, 5, -2], [7.5, 0.5, 6.5, -0.5]],
        [[True, False], [False, True]],
    ]


def test_a_choice_out_of_range_spoils_only_its_agent():
    (sensed,) = Spaces("A", [Choices("room", (2,), True)], ACTED).observations([[1, 2, -1]])
    assert np.isnan(sensed).any(axis=1).tolist() == [False, True, True]


@pytest.mark.parametrize("leaf", [Box("x", (0,)), Box("x", (-2, -2)), Choices("x", (2**40,))])
def test_impossible_sizes_are_refused(leaf):
    with pytest.raises(BadMessage, match="'x' of A with a size that is outside the limit"):
        Spaces("A", [leaf], ACTED)


def test_scholas_model_has_a_typed_tensor_for_each_key_and_carries_memory():
    spaces = Spaces("A", [*OBSERVED, CAMERA], ACTED)
    _, actor, session, _ = export("schola", spaces, **MEMORY)
    described = [(t.name, t.type[7:-1], t.shape[1:]) for t in session.get_inputs()]
    assert described + [(t.name, t.type[7:-1], t.shape[1:]) for t in session.get_outputs()] == [
        *[("mean", "float", [2, 2]), ("room", "int64", []), ("bag", "int64", [2])],
        *[("on", "bool", [2]), ("camera_2d", "float", [2, 3, 4]), ("state_in", "float", [12])],
        *[("gear", "int64", []), ("steer", "float", [4]), ("lights", "bool", [2])],
        ("state_out", "float", [12]),
    ]
    sent = [np.float32([[[1, 2], [3, 4]]]), np.array([2]), np.array([[1, 0]])]
    sent += [np.array([[True, False]]), np.arange(0, 240, 10, np.float32).reshape(1, 2, 3, 4)]
    memory = np.full((1, 12), 0.3, np.float32)
    decided = actor.act(spaces.observations(sent), None, memory)
    feed = {name: values for (name, *_), values in zip(described, [*sent, memory], strict=True)}
    expected = [*spaces.actions(decided.actions), decided.memory]
    for given, wanted in zip(session.run(None, feed), expected, strict=True):
        assert_allclose(given, wanted, atol=1e-5)


@pytest.mark.parametrize("squash", ["clip", "tanh"])
@pytest.mark.parametrize("mixed", [False, True])
def test_godots_model_lays_out_heads_as_the_plugin_reads_them(mixed, squash):
    heads = [Box("turn", (1,)), *[Choices("jump", (3,), True)] * mixed, Box("aim", (2,))]
    spaces = Spaces("A", [Box("obs", (3,)), Choices("room", (3,), True)], heads)
    _, actor, session, content = export("godot", spaces, squash)
    model = onnx.load_from_string(content)
    assert model.ir_version <= 8 and model.opset_import[0].version <= 17
    assert session.get_outputs()[0].shape[1] == (9 if mixed else 3)
    feed = {"obs": np.float32([[0.1, -0.7, 0.4]]), "room": np.float32([[2]])}
    (output,), _ = session.run(["output", "state_outs"], feed | {"state_ins": np.float32([1])})
    best = actor.act(spaces.observations(list(feed.values())), None, np.zeros((1, 0))).actions
    assert_allclose(output[[0, 5, 6]] if mixed else output, best.continuous[0], atol=1e-6)
    if mixed:
        assert_array_equal(output[2:5].argmax(), best.discrete[0])


def test_a_godot_policy_that_the_plugin_cannot_run_still_gets_a_model():
    session = export("godot", Spaces("A", [CAMERA], [Box("turn", (1,))]))[2]
    assert [tensor.name for tensor in session.get_outputs()] == ["turn"]


@pytest.mark.parametrize("engine", ["godot", "schola"])
def test_a_model_that_misses_the_probe_is_refused(engine):
    policy = export(engine, Spaces("A", [Box("obs", (3,))], [Box("turn", (1,))]))[0]
    probe = replace(
        policy.reference_outputs(), continuous=policy.reference_outputs().continuous + 0.01
    )
    with pytest.raises(PlayfleetError, match=r"continuous action is 0\.01 away"):
        engine_kind(engine).export_model(policy.weights(0), probe, {})
