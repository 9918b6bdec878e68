"""The model files of Gymnasium, Godot and Schola games, as policies."""

from dataclasses import replace

import numpy as np
import onnx
import pytest

from playfleet.core.errors import PlayfleetError, UsageError
from playfleet.engines.spaces import Box, Choices, Spaces
from playfleet.inference.policies import resolve
from playfleet.rollout.model_file import open_policy
from tests.engines.test_spaces import ACTED, CAMERA, OBSERVED, export
from tests.policy.kinds import observations

SIMPLE = Spaces("A", [Box("obs", (3,))], [Box("move", (2,)), Choices("jump", (2,), True)])


@pytest.mark.parametrize("deterministic", [False, True])
@pytest.mark.parametrize(
    ("engine", "spaces", "network"),
    [
        ("gym", Spaces("A", [*OBSERVED, CAMERA], ACTED), {"memory": {"memory_size": 4}}),
        ("schola", SIMPLE, {"squash": "tanh"}),
        ("godot", SIMPLE, {}),
    ],
)
def test_a_model_file_acts_as_its_checkpoint_does(tmp_path, engine, spaces, network, deterministic):
    policy, _, _, content = export(engine, spaces, **network)
    (tmp_path / "A.onnx").write_bytes(content)
    played = resolve(str(tmp_path / "A.onnx")).weights(spaces.spec, deterministic)
    trained = replace(policy.weights(0), deterministic=deterministic)
    seen, memory = observations(spaces.spec, 9), np.full((9, trained.memory_size), 0.1, np.float32)
    files, ours = (
        open_policy(weights, np.random.default_rng(1)).act(seen, None, memory)
        for weights in (played, trained)
    )
    assert files.actions.continuous.tolist() == ours.actions.continuous.tolist()
    assert files.actions.discrete.tolist() == ours.actions.discrete.tolist()
    assert files.memory.tolist() == ours.memory.tolist()


def test_one_from_a_newer_playfleet_is_refused_whatever_its_label_holds(tmp_path):
    model = onnx.load_from_string(export("gym", SIMPLE)[3])
    model.doc_string = '{"format_version": 2}'
    onnx.save(model, tmp_path / "A.onnx")
    with pytest.raises(UsageError, match="from a newer playfleet"):
        resolve(str(tmp_path / "A.onnx"))


def test_one_that_does_not_fit_or_was_edited_is_refused(tmp_path):
    path, content = tmp_path / "A.onnx", export("gym", SIMPLE)[3]
    path.write_bytes(content)
    with pytest.raises(PlayfleetError, match=r"observations \[4, 3, 5, 2\].*observations \[3\]"):
        resolve(str(path)).weights(Spaces("A", OBSERVED, ACTED).spec, False)
    model = onnx.load_from_string(content)
    model.graph.ClearField("value_info")
    onnx.save(model, path)
    with pytest.raises(UsageError, match="has been changed"):
        resolve(str(path))
