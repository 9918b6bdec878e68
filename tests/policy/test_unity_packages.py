"""The model for each ML-Agents package. Inputs are laid out here as the package's C# code does."""

from dataclasses import replace

import numpy as np
import onnx
import pytest
from numpy.testing import assert_allclose

from playfleet.core.errors import PlayfleetError
from playfleet.core.specs import ActionSpec, BehaviorSpec, SensorSpec
from playfleet.engines.unity.model import export_model
from playfleet.engines.unity.playing import UnityModel
from playfleet.policy.network import Policy
from playfleet.settings.behavior import NetworkSettings
from tests.evaluation.test_policies import act
from tests.policy.kinds import CAMERA, KINDS, VECTOR, disturb, make_policy, masks
from tests.policy.test_unity_model import UNITY_OPERATORS, run, tensors

PAIR = SensorSpec("pair", (2,))


def exported(policy, package):
    weights = policy.weights(0)
    return export_model(
        replace(weights, spec=game(policy, package)), policy.reference_outputs(), {}
    )


def game(policy, package):
    return replace(policy.spec, plugin=package)


def policy_of(sensors, actions, **network):
    settings = NetworkSettings.model_validate({"hidden_units": 16, "normalize": True, **network})
    disturb(policy := Policy(BehaviorSpec("Kind", sensors, actions), settings, "clip"))
    return policy


@pytest.mark.parametrize("package", ["1.9.1-preview", "2.0.1", "2.3.0-exp.3", "3.0.0", ""])
def test_entities_are_read_as_the_package_writes_them(package):
    policy = make_policy("entities alone")
    reference = policy.reference_outputs()
    (seen,) = reference.observations
    if package[:1] in ("1", "2"):  # Barracuda's [feature, entity] tensor is filled by flat index
        flat = seen.reshape(len(seen), 12)
        seen = flat[:, [[0, 4, 8], [1, 5, 9], [2, 6, 10], [3, 7, 11]]]
    results = run(exported(policy, package), {"obs_0": seen, "action_masks": np.ones((8, 5), "f")})
    assert_allclose(results["deterministic_continuous_actions"], reference.continuous, atol=1e-5)


@pytest.mark.parametrize("package", ["1.0.8", "1.7.2-preview"])
def test_version_2_joins_vectors_and_gives_log_probabilities(package):
    policy = policy_of((PAIR, CAMERA, VECTOR), ActionSpec(0, (3, 2)))
    content, (pair, image, vector) = (
        exported(policy, package),
        policy.reference_outputs().observations,
    )
    assert tensors(onnx.load_from_string(content).graph.input) == {
        "vector_observation": (1, [7]),
        "visual_observation_0": (1, [3, 38, 36]),
        "action_masks": (1, [5]),
    }
    feed = {"vector_observation": np.hstack([pair, vector]), "visual_observation_0": image}
    results = run(content, feed | {"action_masks": np.float32([[1, 0, 1, 1, 1]] * 8)})
    constants = "version_number", "memory_size", "is_continuous_control", "action_output_shape"
    assert [results[name].tolist() for name in constants] == [[2], [0], [0], [5]]

    inputs = {"obs_0": pair, "obs_1": image, "obs_2": vector}
    odds = np.exp(run(policy.weights(0).graph, inputs)["logits"]) * [1, 0, 1, 1, 1]
    expected = np.hstack([part / part.sum(1, keepdims=True) for part in np.hsplit(odds, [3])])
    for name in ("action", "discrete_actions"):
        assert np.isfinite(results[name]).all()
        assert_allclose(np.exp(results[name]), expected, atol=1e-5)


@pytest.mark.parametrize("sensors", [(PAIR, VECTOR), (PAIR, CAMERA), (CAMERA, CAMERA)])
def test_early_importers_can_tell_the_width_that_each_dense_layer_reads(sensors):
    """They take a tensor's width from its first input, except after a Gemm."""
    graph = onnx.load_from_string(exported(policy_of(sensors, ActionSpec(2)), "1.0.8")).graph
    widths = {name: shape[0] for name, (_, shape) in tensors(graph.input).items()}
    weights = {tensor.name: tensor.dims for tensor in graph.initializer}
    flattened = {node.output[0] for node in graph.node if node.op_type == "Reshape"}
    for node in graph.node:
        widths[node.output[0]] = widths.get(node.input[0])
        if node.op_type == "Gemm":
            widths[node.output[0]], read = weights[node.input[1]]
            assert node.input[0] in flattened or widths[node.input[0]] == read


def test_barracuda_gets_no_empty_input():
    policy = policy_of((SensorSpec("empty", (0,)), VECTOR), ActionSpec(2))
    assert list(tensors(onnx.load_from_string(exported(policy, "2.0.1")).graph.input)) == ["obs_1"]


@pytest.mark.parametrize(
    ("kind", "package", "version"),
    [
        ("hybrid", "1.6.0", 3),
        ("hybrid", "1.7", 2),
        ("entities alone", "1.9.1", 2),
        ("everything", "1.9.1", 3),
        ("tanh", "2", 3),
    ],
)
def test_a_package_that_cannot_run_a_model_gets_one_that_it_refuses(kind, package, version):
    graph = onnx.load_from_string(content := exported(make_policy(kind), package)).graph
    feed = {name: np.ones((1, *shape), "f") for name, (_, shape) in tensors(graph.input).items()}
    assert run(content, feed)["version_number"] == version


@pytest.mark.parametrize("package", ["1.7.2", "3.0.0"])
def test_a_branch_that_is_wholly_masked_is_open_as_in_training(package):
    policy = make_policy("memory")
    policy.logits.bias.data[2] = 5
    weights = UnityModel(exported(policy, package), "file").weights(game(policy, package), True)
    closed = np.tile([False, False, False, False, True], (40, 1))
    assert act(weights, 0, closed).discrete.tolist() == [[2, 1]] * 40


@pytest.mark.parametrize(
    ("kind", "package"),
    [
        *((kind, "2.0.1") for kind in KINDS),
        *((kind, "1.9.1") for kind in KINDS if kind != "everything"),
        *((kind, "1.0.8") for kind in ("continuous", "tanh", "discrete")),
    ],
)
def test_a_file_acts_in_its_packages_game_as_its_checkpoint_does(kind, package):
    policy = make_policy(kind)
    content, allowed = exported(policy, package), masks(policy.spec, 40)
    onnx.checker.check_model(content, full_check=True)
    assert {node.op_type for node in onnx.load_from_string(content).graph.node} <= UNITY_OPERATORS
    model, spec = UnityModel(content, "file"), game(policy, package)
    assert model.fits(spec)
    played = model.weights(spec, True)
    ours, files = (
        act(w, 0, allowed) for w in (replace(policy.weights(0), deterministic=True), played)
    )
    assert_allclose(files.actions.continuous, ours.actions.continuous, atol=1e-5)
    assert files.discrete.tolist() == ours.discrete.tolist()
    assert_allclose(files.memory, ours.memory, atol=1e-5)
    assert not played.notices


@pytest.mark.parametrize(("written", "played"), [("2.0.1", "3.0.0"), ("3.0.0", "2.0.1")])
def test_another_packages_entities_are_scrambled_as_in_the_game(written, played):
    policy = make_policy("entities alone")
    model = UnityModel(exported(policy, written), "file")
    right, wrong = (model.weights(game(policy, package), True) for package in (written, played))
    assert np.abs(act(right).continuous - act(wrong).continuous).max() > 0.01
    assert f"--plugin {played[:3]}" in wrong.notices[0]


@pytest.mark.parametrize(
    ("kind", "written", "played", "words"),
    [
        ("continuous", "3.0.0", "1.9.1", "model version 3"),
        ("memory", "1.9.1", "2.0.1", "version 2 and has memory"),
        ("hybrid", "1.9.1", "1.0.8", "came with package 1.7"),
    ],
)
def test_a_file_that_the_game_would_not_load_is_refused(kind, written, played, words):
    policy = make_policy(kind)
    with pytest.raises(PlayfleetError, match=rf"{words}.*--plugin {played[:3]}"):
        UnityModel(exported(policy, written), "file").weights(game(policy, played), False)
