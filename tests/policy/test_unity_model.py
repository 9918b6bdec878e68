from dataclasses import replace

import numpy as np
import onnx
import pytest
import torch
from numpy.testing import assert_allclose

from playfleet.core.errors import PlayfleetError
from playfleet.core.specs import ActionSpec, BehaviorSpec, SensorSpec
from playfleet.engines.unity.model import export_model
from playfleet.policy.graph import open_session
from playfleet.policy.network import Policy
from playfleet.settings.behavior import NetworkSettings
from tests.policy.kinds import KINDS, make_policy, masks
from tests.shared import shared

# In the importers of both Barracuda 2.0 and Sentis 2.1.
UNITY_OPERATORS = {
    *("Add", "ArgMax", "Cast", "Clip", "Concat", "Constant", "Conv", "Div", "Exp", "Gemm"),
    *("Identity", "LeakyRelu", "Less", "Log", "LSTM", "MatMul", "MaxPool", "Mul", "Multinomial"),
    *("Pow", "RandomNormalLike", "ReduceMean", "ReduceSum", "Relu", "Reshape", "Sigmoid"),
    *("Slice", "Softmax", "Sqrt", "Squeeze", "Sub", "Tanh", "Transpose"),
}


def exported(policy, **metadata):
    return export_model(policy.weights(0), policy.reference_outputs(), metadata)


def run(content, feed):
    session = open_session(content)
    names = [output.name for output in session.get_outputs()]
    return dict(zip(names, session.run(names, feed), strict=True))


def tensors(values):
    """Name -> type, and shape without the batch axis."""
    types = {value.name: value.type.tensor_type for value in values}
    return {
        name: (t.elem_type, [d.dim_value for d in t.shape.dim][1:]) for name, t in types.items()
    }


@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_of_network_meets_the_contract(kind):
    policy = make_policy(kind)
    content, reference, actions = (
        exported(policy, step="7"),
        policy.reference_outputs(),
        policy.spec.actions,
    )
    model = onnx.load_from_string(content)
    onnx.checker.check_model(model, full_check=True)
    assert [opset.version for opset in model.opset_import] == [9]
    assert {node.op_type for node in model.graph.node} <= UNITY_OPERATORS
    assert {entry.key: entry.value for entry in model.metadata_props} == {"step": "7"}

    feed = {f"obs_{index}": values for index, values in enumerate(reference.observations)}
    if actions.branches:
        feed["action_masks"] = np.ones((len(reference.memory), sum(actions.branches)), np.float32)
    if reference.memory.size:
        feed["recurrent_in"] = reference.memory[:, None]
    assert [value.name for value in model.graph.input] == list(feed)
    results = run(content, feed)
    assert results["version_number"].tolist() == [3]
    assert results["memory_size"].tolist() == [reference.memory.shape[1]]
    if actions.continuous:
        assert_allclose(
            results["deterministic_continuous_actions"], reference.continuous, atol=1e-4
        )
        assert results["continuous_action_output_shape"].tolist() == [actions.continuous]
        assert np.abs(results["continuous_actions"]).max() <= 1
        assert (results["continuous_actions"] != results["deterministic_continuous_actions"]).any()
    if actions.branches:
        assert (results["deterministic_discrete_actions"] == reference.discrete).all()
        assert results["discrete_action_output_shape"].tolist() == [list(actions.branches)]


def test_the_model_never_takes_a_masked_action():
    policy = make_policy("goal")
    allowed = masks(policy.spec, 500)
    feed = {f"obs_{i}": np.ones((500, size), np.float32) for i, size in enumerate([5, 3])}
    results = run(exported(policy), {**feed, "action_masks": allowed.astype(np.float32)})
    for name in ("discrete_actions", "deterministic_discrete_actions"):
        assert np.take_along_axis(allowed, results[name] + [0, 3], 1).all()


@pytest.mark.parametrize("field", ["continuous", "discrete", "next_memory"])
def test_a_model_that_differs_from_the_policy_is_refused(field):
    policy = make_policy("memory")
    reference = policy.reference_outputs()
    right = getattr(reference, field)
    wrong = (right + 1) % 2 if field == "discrete" else right + 2e-4
    with pytest.raises(PlayfleetError, match="away from the policy's"):
        export_model(policy.weights(0), replace(reference, **{field: wrong}), {})


def test_a_tie_between_actions_is_no_difference():
    policy = make_policy("discrete")
    with torch.no_grad():
        policy.logits.weight.zero_()
        policy.logits.bias.zero_()
    reference = policy.reference_outputs()
    assert export_model(policy.weights(0), replace(reference, discrete=reference.discrete + 1), {})


@pytest.mark.parametrize(
    ("file", "shapes", "actions", "network"),
    [
        ("3DBall.onnx", [(8,)], ActionSpec(2), {"normalize": True}),
        ("Hallway.onnx", [(105,), (3,)], ActionSpec(0, (5,)), {"memory": {"memory_size": 128}}),
    ],
)
def test_tensors_and_operators_agree_with_real_models(file, shapes, actions, network):
    real = onnx.load(shared(f"corpus/unity-models/{file}")).graph
    spec = BehaviorSpec("Twin", tuple(SensorSpec("", shape) for shape in shapes), actions)
    policy = Policy(spec, NetworkSettings.model_validate(network), "clip")
    ours = onnx.load_from_string(exported(policy)).graph
    assert tensors(ours.input) == tensors(real.input)
    theirs = tensors(real.output)
    assert {name: tensors(ours.output)[name] for name in theirs} == theirs

    files = shared("corpus/unity-models").rglob("*.onnx")
    in_corpus = {node.op_type for path in files for node in onnx.load(path).graph.node}
    assert {node.op_type for node in ours.node} <= in_corpus
