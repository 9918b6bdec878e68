"""A model takes the game's own observations and masks, and gives actions of its own space."""

from dataclasses import replace

import numpy as np
import pytest
from gymnasium import spaces

from playfleet.core.learning import InitialState
from playfleet.core.specs import ActionSpec, BehaviorSpec, SensorSpec
from playfleet.engines import engine_kind
from playfleet.engines.export.load import AdaptedModel
from playfleet.engines.gym.agent_type import AgentType
from playfleet.learning.state.format import LearnerCheckpoint
from playfleet.policy.acting import OnnxPolicy
from playfleet.policy.graph import open_session
from tests.engines.test_spaces import export
from tests.learning.fragments import fragment
from tests.learning.harness import start as start_learner

TYPES = {"tensor(float)": np.float32, "tensor(int64)": np.int64, "tensor(bool)": bool}
PLACE = spaces.Box(-1, 1, (2,))

ACTIONS = {
    "dial": spaces.Discrete(3, start=-7),
    "grid": spaces.MultiDiscrete([[2, 3], [4, 2]], np.int32, start=[[1, 0], [-2, 9]]),
    "lamps": spaces.MultiBinary([2, 3]),
    "gears": spaces.Box(np.int16([0, -5]), np.int16([9, 5]), dtype=np.int16),
    "sign": spaces.Box(-1, 1, (2, 1), np.int64),
    "bytes": spaces.Box(0, 255, (1,), np.uint8),
    "narrow": spaces.Box(-0.1, 0.1, (2, 2), np.float64),
    "odd": spaces.Box(np.float32([0.1, -7.3]), np.float32([0.7, 1.9])),
    "half": spaces.Box(0, 3, (2,), np.float16),
    "one": spaces.Box(2, 5, ()),
}
OBSERVATIONS = {
    "room": spaces.Discrete(4, start=10),
    "bag": spaces.MultiDiscrete([[2, 3], [3, 2]], start=[[5, -1], [0, 2]]),
    "lit": spaces.MultiBinary([2, 2]),
    "history": spaces.Box(-9, 9, (3, 2), np.float64),
    "grey": spaces.Box(0, 255, (20, 21), np.uint8),
    "frames": spaces.Box(0, 255, (2, 20, 21, 3), np.uint8),
}


def answers(session, observation):
    """The model's outputs by name, for one observation whose leaves go in as they are."""
    feed = {
        i.name: np.asarray(observation[i.name], TYPES[i.type])[None] for i in session.get_inputs()
    }
    names = [output.name for output in session.get_outputs()]
    return {
        name: value[0, ...] for name, value in zip(names, session.run(names, feed), strict=True)
    }


@pytest.mark.parametrize("scale", [1, 1000])  # the larger drives every action to a bound
def test_it_gives_the_game_what_the_policy_gave_it(scale):
    observed, acted = spaces.Dict(OBSERVATIONS, seed=0), spaces.Dict(ACTIONS)
    kind = AgentType("A", observed, acted)
    policy = export("gym", kind.spaces)[0]
    policy.mean.weight.data *= scale
    weights = replace(policy.weights(0), deterministic=True)
    actor = OnnxPolicy(weights, np.random.default_rng(0))
    session = open_session(engine_kind("gym").export_model(weights, policy.reference_outputs(), {}))
    for observation in (observed.sample() for _ in range(20)):
        decided = actor.act(kind.observations([observation]), None, np.zeros((1, 0)))
        (trained,), modelled = kind.actions(decided.actions), answers(session, observation)
        for name, space in ACTIONS.items():
            assert space.contains(np.asarray(trained[name])) and space.contains(modelled[name]), (
                name
            )
            np.testing.assert_allclose(modelled[name], trained[name], atol=2e-3)


def masked_model(observation, action):
    kind = AgentType("A", observation, action)
    kind.spaces.spec = replace(kind.spec, masked=True)
    return export("gym", kind.spaces)[2:]


def test_it_obeys_its_mask_and_leaves_an_empty_branch_open():
    session, content = masked_model(PLACE, spaces.MultiDiscrete([3, 2], start=[10, 0]))
    assert [(i.name, i.shape[1:]) for i in session.get_inputs()] == [
        ("obs", [2]),
        ("action_mask", [5]),
    ]

    def act(*mask):
        return answers(session, {"obs": [0.3, -0.8], "action_mask": mask})["action"].tolist()

    assert [act(1, 0, 0, 0, 1), act(0, 1, 0, 1, 0), act(0, 0, 1, 0, 1)] == [
        [10, 1],
        [11, 0],
        [12, 1],
    ]
    assert act(0, 0, 0, 0, 0) == act(1, 1, 1, 1, 1)
    assert AdaptedModel.read(content, "A.onnx").spec.masked


@pytest.mark.parametrize("action", [spaces.Discrete(4), spaces.MultiDiscrete([4])])
@pytest.mark.parametrize("mask", [spaces.MultiBinary(4), spaces.Box(0, 1, (4,), np.int8)])
def test_a_mask_in_the_observation_is_one_input_under_its_own_name(action, mask):
    session, _ = masked_model(spaces.Dict(observation=PLACE, action_mask=mask), action)
    assert sorted(i.name for i in session.get_inputs()) == ["action_mask", "observation"]
    for choice, legal in enumerate(np.eye(4)):
        assert answers(session, {"observation": [0, 1], "action_mask": legal})["action"] == choice


def test_a_game_with_no_masks_gets_no_such_input():
    session = export("gym", AgentType("A", PLACE, spaces.Discrete(3)).spaces)[2]
    assert [i.name for i in session.get_inputs()] == ["obs"]
    assert not session.get_overridable_initializers()


def test_a_policy_of_the_first_release_takes_a_mask_if_it_is_given_one():
    box = '"low": [-1.0], "high": [1.0], "pixels": false, "channels_last": false'
    layout = (
        f'[[["Box", {{"name": "obs", "shape": [2], {box}}}]], '
        '[["Choices", {"name": "action", "sizes": [3], "scalar": true}]]]'
    )
    spec = BehaviorSpec("A", (SensorSpec("obs", (2,)),), ActionSpec(0, (3,)), layout)
    snapshot = start_learner(spec)[0].snapshot("A")
    content = engine_kind("gym").export_model(snapshot.weights, snapshot.reference_outputs, {})
    session, seen = open_session(content), {"obs": np.zeros((3, 2), np.float32)}
    assert len(set(session.run(None, seen)[0])) == 1
    assert session.run(None, seen | {"action_mask": np.eye(3, dtype=bool)})[0].tolist() == [0, 1, 2]
    assert AdaptedModel.read(content, "A.onnx").spec == spec


def test_masks_that_first_come_in_mid_run_reach_the_model_and_survive_a_resume():
    spec = AgentType("A", spaces.Box(0, 999, (1,)), spaces.Discrete(2)).spec
    learner, _ = start_learner(spec)

    def steps(*masks):
        given = {"action_mask": masks, "bootstrap_action_mask": [[1, 1]], "discrete": [[0], [0]]}
        return fragment((1, 0, 2, 1), continuous=np.zeros((2, 0)), **given)

    learner.accept("A", steps([1, 1], [1, 1]))
    learner.update("A", keep=[0])
    assert not learner.snapshot("A").weights.spec.masked
    learner.accept("A", steps([1, 1], [1, 0]))
    assert LearnerCheckpoint.from_bytes(learner.past("A", 0), "the best").header.spec.masked
    learner.add(spec, InitialState("the checkpoint", learner.snapshot("A").state, True), {})
    snapshot = learner.snapshot("A")
    session = open_session(
        engine_kind("gym").export_model(snapshot.weights, snapshot.reference_outputs, {})
    )
    assert [i.name for i in session.get_inputs()] == ["obs", "action_mask"]
