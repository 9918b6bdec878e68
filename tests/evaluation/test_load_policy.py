"""`load_policy` acts as an evaluation's worker does, for every kind of network and engine."""

import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from gymnasium import spaces
from gymnasium.vector.utils import concatenate, create_empty_array

import playfleet
from playfleet.core.engine import Actions
from playfleet.engines import engine_kind
from playfleet.engines.godot.agents import AgentGroup
from playfleet.engines.gym.agent_type import AgentType
from playfleet.inference.formats import format_of
from playfleet.inference.policies import resolve
from playfleet.learning.state.format import POLICY_PREFIX, LearnerCheckpoint
from playfleet.policy.embedded import embed_graph
from playfleet.policy.external import build_policy
from playfleet.policy.header import Header
from playfleet.policy.network import Policy
from playfleet.rollout.model_file import open_policy
from playfleet.settings.behavior import NetworkSettings
from tests.gym.test_models import ACTIONS, OBSERVATIONS, PLACE
from tests.policy.kinds import KINDS, MEMORY, disturb, make_policy, masks, observations
from tests.shared import shared

RELEASED = Path(__file__).parents[1] / "released"


def files_of(policy, engine, folder):
    """Its checkpoint, as a run writes it, and its model."""
    header = Header(
        **{"spec": policy.spec, "network": policy.settings, "squash": policy.squash},
        **{"trainer_type": "ppo", "shared_critic": False, "steps": 1, "updates": 1, "columns": {}},
    )
    tensors = {POLICY_PREFIX + name: tensor for name, tensor in policy.state_dict().items()}
    weights, paths = policy.weights(1), (folder / "saved.pt", folder / "model.onnx")
    paths[0].write_bytes(embed_graph(LearnerCheckpoint(header, tensors).to_bytes(), weights))
    paths[1].write_bytes(engine_kind(engine).export_model(weights, policy.reference_outputs(), {}))
    return paths


def network_for(spec):
    torch.manual_seed(0)
    policy = Policy(spec, NetworkSettings.model_validate({"hidden_units": 16, **MEMORY}), "clip")
    disturb(policy)
    return policy


class Worker:
    """Plays a policy as `eval` has a worker do it."""

    def __init__(self, name, game, sampled=False):
        weights = resolve(str(name)).weights(game, not sampled)
        self.policy, self.size = open_policy(weights, np.random.default_rng(3)), weights.memory_size
        self.memory = None

    def act(self, seen, allowed=None):
        blank = np.zeros((len(seen[0]), self.size), np.float32)
        chosen = self.policy.act(seen, allowed, blank if self.memory is None else self.memory)
        self.memory = chosen.memory
        return chosen.actions


def flat(action):
    return np.hstack(action) if isinstance(action, tuple) else action


@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_of_network_for_unity(kind, tmp_path):
    network = make_policy(kind)
    for path in files_of(network, "unity", tmp_path):
        for sampled in (False, True):
            policy = playfleet.load_policy(path, sampled=sampled, seed=3)
            worker = Worker(path, network.spec, sampled)
            for step in range(3):
                seen, allowed = observations(network.spec, 4, step), masks(network.spec, 4, step)
                expected = worker.act(seen, allowed if allowed.size else None)
                both = np.hstack([expected.continuous, expected.discrete])
                assert flat(policy.act(seen, allowed)).tolist() == both.tolist()


def test_each_agent_has_a_memory_of_its_own_until_it_is_reset(tmp_path):
    network = make_policy("memory")
    policy = playfleet.load_policy(files_of(network, "unity", tmp_path)[0])
    (seen,) = observations(network.spec, 2)
    first, second = (policy.act(seen).continuous for _ in range(2))
    assert not np.allclose(first, second)
    policy.reset([0])
    assert policy.act(seen[0]).continuous == pytest.approx(first[0], abs=1e-6)
    policy.reset()
    policy.act(seen[1], agents=["b"])
    mixed = policy.act(seen[::-1], agents=["b", "a"]).continuous
    assert mixed == pytest.approx(np.array([second[1], first[0]]), abs=1e-6)


SPACES = {
    "plain": (PLACE, spaces.Discrete(5, start=2)),
    "one number": (spaces.Discrete(3), spaces.Box(2, 5, (1,))),
    "every leaf": (spaces.Dict(OBSERVATIONS), spaces.Dict(ACTIONS)),
    "nested": (
        spaces.Tuple([PLACE, spaces.Dict({"a": spaces.Discrete(2), "b": PLACE})]),
        spaces.Tuple([PLACE, spaces.Dict({"x": spaces.Tuple([spaces.Discrete(3)] * 2)})]),
    ),
    "masked": (
        spaces.Dict({"observation": PLACE, "action_mask": spaces.MultiBinary(9)}),
        spaces.Discrete(9),
    ),
}


@pytest.mark.parametrize(("observed", "acted"), SPACES.values(), ids=SPACES)
@pytest.mark.parametrize("engine", ["gym", "schola"])
def test_gymnasiums_spaces_go_in_and_out_as_they_are(observed, acted, engine, tmp_path):
    kind = AgentType("A", observed, acted)
    observed.seed(0)
    for path in files_of(network_for(kind.spec), engine, tmp_path):
        one, many = playfleet.load_policy(path), playfleet.load_policy(path)
        worker, batch_worker = Worker(path, kind.spec), Worker(path, kind.spec)
        for _ in range(4):
            each = [observed.sample() for _ in range(3)]
            rows = [kind.masks.read(kind.masks_in(seen)) for seen in each]
            allowed = None if rows[0] is None else np.array(rows)
            expected = worker.act(
                kind.observations(each[:1]), None if rows[0] is None else allowed[:1]
            )
            action = one.act(each[0])
            np.testing.assert_equal(action, kind.actions(expected)[0])
            assert acted.contains(action)
            expected = batch_worker.act(kind.observations(each), allowed)
            np.testing.assert_equal(
                many.act(batched(observed, each)), kind.batched_actions(expected)
            )


def batched(space, each):
    return concatenate(space, each, create_empty_array(space, len(each)))


@pytest.mark.parametrize(("observed", "acted"), list(SPACES.values())[:-1], ids=list(SPACES)[:-1])
def test_a_script_gets_the_games_observation_and_its_action_reaches_the_game(observed, acted):
    kind = AgentType("A", observed, acted)
    observed.seed(0), acted.seed(0)
    seen, action, form = observed.sample(), acted.sample(), format_of(kind.spec)
    given = form.observation(kind.observations([seen]), 0)
    assert spaces.flatten(observed, given) == pytest.approx(spaces.flatten(observed, seen))
    continuous, discrete = form.read_action(action)
    (sent,) = kind.actions(Actions(continuous[None], discrete[None]))
    assert spaces.flatten(acted, sent) == pytest.approx(spaces.flatten(acted, action), abs=1e-5)


def test_godot_takes_a_dict_and_gives_one_even_with_a_single_key(tmp_path):
    acted = {"action": {"size": 2, "action_type": "continuous"}}
    group = AgentGroup("A", [0], {"obs": {"space": "box", "size": [3]}}, acted, "since-2024-04")
    network = Policy(group.spec, NetworkSettings(hidden_units=8), "clip")
    for path in files_of(network, "godot", tmp_path):
        expected = Worker(path, group.spec).act([np.float32([[1, 2, 3]])]).continuous[0]
        np.testing.assert_equal(
            playfleet.load_policy(path).act({"obs": [1, 2, 3]}), {"action": expected}
        )


@pytest.mark.parametrize("plugin", ["1.0.8", "2.0.1"])
def test_models_for_older_unity_packages(plugin, tmp_path):
    network = make_policy("discrete" if plugin < "2" else "entities alone")
    network.spec = replace(network.spec, plugin=plugin)
    saved, model = files_of(network, "unity", tmp_path)
    if plugin < "2":
        with pytest.raises(playfleet.UsageError, match="2 branches of 8 choices"):
            playfleet.load_policy(model)
    seen = observations(network.spec, 30)
    policy = playfleet.load_policy(model, action_space=spaces.MultiDiscrete([4, 4]))
    expected = flat(playfleet.load_policy(saved).act(seen))
    assert flat(policy.act(seen[0])) == pytest.approx(expected, abs=1e-5)


def test_a_model_of_mlagents_learn():
    path = shared("corpus/unity-models/Hallway.onnx")
    with pytest.raises(playfleet.UsageError, match="sampled=True"):
        playfleet.load_policy(path)
    policy = playfleet.load_policy(path, sampled=True)
    assert policy.act([np.zeros(105), np.zeros(3)], [0, 0, 0, 1, 0]).tolist() == [3]


def test_unreals_networks_act_as_they_do_in_training():
    (network,) = resolve(str(RELEASED / "0.3.0/unreal")).networks.values()
    policy = playfleet.load_policy(RELEASED / "0.3.0/unreal")
    twin = build_policy(network.spec, None, "clip")
    twin.load(network.weights(network.spec, False).graph, "")
    seen = np.random.default_rng(0).normal(size=(4, 6)).astype(np.float32)
    with torch.no_grad():
        encoded = twin.networks.encoder(torch.tensor(seen))
        expected = twin.networks.unroll(encoded, torch.zeros(1, policy.memory_size))[0].numpy()
    actions = np.array([policy.act(row) for row in seen])
    assert actions[:, :2] == pytest.approx(expected[:, :2], abs=1e-5)
    assert actions[:, 2:].tolist() == np.eye(3)[expected[:, 4:].argmax(1)].tolist()


def test_random_plays_the_spaces_that_it_is_given():
    with pytest.raises(playfleet.UsageError, match="observation_space and action_space"):
        playfleet.load_policy("random")
    observed, acted = SPACES["masked"]
    policy = playfleet.load_policy("random", observation_space=observed, action_space=acted, seed=0)
    seen = {"observation": np.zeros(2), "action_mask": np.int8([0, 1, 0, 0, 0, 0, 0, 1, 0])}
    assert set(policy.act([seen] * 50).tolist()) == {1, 7}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([np.zeros(4)], r"observations \[5\]"),
        ([np.full(5, np.nan)], "NaN"),
        ([np.zeros(5), [1, 0]], "Give 5 values"),
        ([{"a": 1}], "cannot act"),
    ],
)
def test_a_wrong_input_is_explained(arguments, message, tmp_path):
    policy = playfleet.load_policy(files_of(make_policy("memory"), "unity", tmp_path)[0])
    with pytest.raises(playfleet.UsageError, match=message):
        policy.act(*arguments)


def test_checkpoints_and_every_releases_runs_load_without_torch_and_ray(tmp_path):
    saved = files_of(make_policy("everything"), "unity", tmp_path)[0]
    runs = [run for kind in ("ppo", "sac", "poca") for run in RELEASED.glob(f"*/{kind}")]
    code = (
        "import sys; sys.modules.update(torch=None, ray=None); import playfleet\n"
        "print(*map(playfleet.load_policy, sys.argv[1:]), sep='\\n')"
    )
    root = Path(playfleet.__file__).parents[1]
    done = subprocess.run([sys.executable, "-c", code, saved, *runs], capture_output=True, cwd=root)
    assert done.stdout.count(b"<Policy of") == 10, done.stderr
