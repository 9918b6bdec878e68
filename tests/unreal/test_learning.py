"""Batches, settings and snapshots on their way through the learner, with no game running."""

import json
from argparse import Namespace

import numpy as np
import pytest

from playfleet.core.errors import PlayfleetError, UsageError
from playfleet.core.fragment import Batch, End
from playfleet.engines.unreal import UNREAL
from playfleet.engines.unreal.batches import PlayedBatch, to_fragment
from playfleet.engines.unreal.behavior import behavior_of
from playfleet.engines.unreal.config import read_config
from playfleet.learning.learner import Learner, restore_policy
from playfleet.policy.unreal.snapshot import split
from playfleet.runs.checkpoints.initial import InitialStates
from playfleet.settings.schema import RunSettings
from playfleet_cluster.training.ledger import Ledger
from tests.learning.harness import DEVICE
from tests.shared import shared
from tests.unreal.standin.world import World
from tests.unreal.support import ROLES


def settings_of(**keys):
    return RunSettings.model_validate({"env_settings": {"seed": 1}, **keys})


def standin(**changes):
    options = {"version": "5.7", "batch": 402, "episodes": 1000, "agents": 101, "hidden": 16}
    options |= {"memory": 4, "iterations": 4, "learning_rate": 1e-3, "imitation": False}
    world = World(Namespace(**options | changes), seed=0)
    data, trainer = world.config()
    config = read_config(data | {"TrainerSettings": trainer})
    return world, config, behavior_of(config, [n.save() for n in world.networks], settings_of())


def play(world, config):
    arrays = world.batch(lambda steps: None)
    experience = dict(zip(config.arrays(0, 0), [*arrays[:-1], arrays[-1][:, 0]], strict=True))
    graph = b"".join(network.save() for network in world.networks)
    played = PlayedBatch(experience, world.options.batch, graph, 0)
    fragment, episodes = to_fragment(played, np.ones(len(arrays[0]), bool), 0)
    return Batch(fragment, graph), episodes


def learner_of(spec, settings=None):
    settings = settings or settings_of()
    learner = Learner(settings, DEVICE, lambda: None)
    learner.add(spec, InitialStates.read(settings, UNREAL.read_model).find(spec.name, settings), {})
    return learner


def test_real_snapshots_are_rewritten_byte_for_byte_and_train():
    folder = shared("corpus/unreal")
    files = [(folder / f"ue55-{role}.bin").read_bytes() for role in ROLES]
    config = read_config(json.loads((folder / "ue55-config.json").read_bytes()))
    spec = behavior_of(config, files, settings_of())
    assert config.oldest
    ignored = spec.own.notice.partition("ignores")[2]
    named = [key in ignored for key in ("WeightDecay", "AdvantageMin", "Trim", "GaeLambda")]
    assert settings_of().behavior_for(spec).hyperparameters.max_grad_norm == 0.5
    assert named == [True, True, False, False]
    learner = learner_of(spec, settings_of(default_settings={"init_path": str(folder)}))
    before, _ = restore_policy(learner.snapshot("Agent").state, "test")
    assert list(UNREAL.model_files(before, None, {}).values()) == files

    rng, lengths = np.random.default_rng(0), np.full(16, 16)
    experience = {n: np.zeros(shape, kind) for n, (kind, shape) in config.arrays(16, 256).items()}
    experience |= {"EpisodeLengths": lengths, "EpisodeCompletionModes": lengths // 8}
    experience["Actions"][:, 0] = experience["Rewards"][:] = 0.3 * rng.standard_normal(256)
    steps, _ = to_fragment(PlayedBatch(experience, 10_000, before.graph, 0), lengths > 0, 0)
    learner.accept("Agent", Batch(steps, before.graph))
    assert not learner.update("Agent").rejected
    after = learner.weights("Agent").graph
    for old, new in zip(files, split(after), strict=True):
        assert (old[:32], len(old), old != new) == (new[:32], len(new), True)
    policy = learner._behaviors["Agent"].external_policy
    gain = policy.log_probs(Batch(steps, after)) - policy.log_probs(Batch(steps, before.graph))
    assert np.corrcoef(gain[:, 0], steps.rewards)[0, 1] > 0  # what paid has become more likely


def test_a_full_batchs_last_episode_is_not_trusted_and_the_limit_cuts_a_batch():
    batch, episodes = play(*standin()[:2])
    steps = batch.steps
    assert (len(steps), len(episodes), episodes[-1].step) == (402, 100, 400)
    assert (steps.bootstrap_observations[0][-1] == steps.observations[0][-1]).all()

    ledger = Ledger()
    ledger.open("A", limit=408, learned=0)
    leases = [ledger.grant({}) for _ in range(3)]
    assert [ledger.extend(lease, "A", 402) for lease in leases] == [402, 6, 0]
    cut = batch.head(6).steps
    assert cut.ends.tolist() == [0, 0, 0, End.TERMINATED, 0, End.OPEN]
    assert (
        cut.bootstrap_observations[0]
        == [steps.bootstrap_observations[0][0], steps.observations[0][6]]
    ).all()
    assert batch.head(4).steps.ends[-1] == End.TERMINATED
    assert len(batch.head(4).steps.bootstrap_observations[0]) == 1


@pytest.mark.parametrize("memory", [0, 4])
def test_even_one_step_moves_the_weights(memory):
    world, config, spec = standin(memory=memory)
    learner = learner_of(spec)
    learner.accept("Agent", play(world, config)[0].head(1))
    assert learner.update("Agent").steps == 1
    assert learner.weights("Agent").graph != spec.own.networks


def test_the_games_limit_on_gradients_holds_for_policy_and_critic():
    world, config, _ = standin(iterations=1)
    config.ppo.use_grad_norm_max_clipping, config.ppo.grad_norm_max = True, 1e-3
    learner = learner_of(behavior_of(config, [n.save() for n in world.networks], settings_of()))
    learner.accept("Agent", play(world, config)[0])
    learner.update("Agent")
    algorithm = learner._behaviors["Agent"].algorithm
    for adam in (algorithm.optimizer, algorithm.critic_optimizer):
        moments = [m for name, m in adam.named_buffers() if name.startswith("first/")]
        length = sum(m.square().sum() for m in moments).sqrt().item()
        assert length == pytest.approx(0.1 * 1e-3, rel=1e-3)  # after one step, a tenth of it


def test_a_restarted_games_first_batch_does_not_drag_a_confident_policy(tmp_path):
    world, config, spec = standin()
    batch, _ = play(world, config)
    _, _, _, decoder = world.networks
    decoder.root.fields[3].fields[1][:] = 6, 6, -5, -5  # it aims far from that batch, and exactly
    for role, network in zip(ROLES, world.networks, strict=True):
        (tmp_path / f"Old {role.title()}_90.BIN").write_bytes(b"")
        (tmp_path / f"Old {role.title()}_1000.BIN").write_bytes(network.save())
    learner = learner_of(spec, settings_of(default_settings={"init_path": str(tmp_path)}))
    before = list(split(learner.weights("Agent").graph))
    assert before[3] == decoder.save()
    learner.accept("Agent", batch)
    assert not learner.update("Agent").rejected
    assert list(split(learner.weights("Agent").graph))[::2] == before[::2]

    with pytest.raises(PlayfleetError, match=r"the policy in .* has other layers than the game's"):
        learner_of(standin(hidden=8)[2], settings_of(default_settings={"init_path": str(tmp_path)}))
    (tmp_path / "Old Critic_1000.BIN").unlink()
    with pytest.raises(UsageError, match="All four are needed"):
        UNREAL.read_model(tmp_path / "Old Policy_1000.BIN")


def test_the_games_settings_yield_only_to_keys_that_were_given():
    spec = standin(batch=10_000, iterations=32)[2]
    settings = settings_of(
        default_settings={"hyperparameters": {"learning_rate": 3e-4}},  # which is our default, too
        behaviors={"Agent": {"max_steps": 7, "reward_signals": {"extrinsic": {"strength": 2}}}},
    ).behavior_for(spec)
    given, reward = settings.hyperparameters, settings.reward_signals["extrinsic"]
    assert (settings.max_steps, given.learning_rate, reward.strength) == (7, 3e-4, 2)
    assert (given.buffer_size, given.num_epoch, given.beta, reward.gamma) == (10_000, 4, 0, 0.5)
    assert given.learning_rate_schedule == given.epsilon_schedule == "constant"
    assert settings.network_settings.memory.sequence_length == 4
    with pytest.raises(PlayfleetError, match="4 is more than batch_size"):
        settings_of(default_settings={"hyperparameters": {"batch_size": 2}}).behavior_for(spec)


@pytest.mark.parametrize(
    ("keys", "reason"),
    [
        ({"trainer_type": "sac"}, "cannot train with SAC: .* critic has no input for an action"),
        ({"trainer_type": "poca"}, "not for poca"),
        ({"reward_signals": {"rnd": {}}}, "Remove rnd"),
        ({"self_play": {}}, "Remove self_play"),
    ],
)
def test_what_the_engine_cannot_do_is_refused_with_the_reason(keys, reason):
    with pytest.raises(UsageError, match=reason):
        UNREAL.check_settings(settings_of(behaviors={"A": keys}))


def test_a_package_is_found_by_its_folder_or_its_launchers_name(tmp_path):
    launcher = tmp_path / "My Game.sh"
    launcher.write_text("#!/bin/sh")
    (tmp_path / "My Game").mkdir()
    (tmp_path / "Empty").mkdir()
    for given in (tmp_path, tmp_path / "My Game", launcher):
        assert UNREAL.find_linux_build(str(given)) == launcher
    with pytest.raises(UsageError, match=r"no \.sh file"):
        UNREAL.find_linux_build(str(tmp_path / "Empty"))
    with pytest.raises(UsageError, match=r"no build at .*Other"):
        UNREAL.find_linux_build(str(tmp_path / "Other"))
    with pytest.raises(UsageError, match=r"no build at .*Packaged"):
        UNREAL.find_linux_build("~Packaged/Game.sh")
    with pytest.raises(UsageError, match="not a packaged game"):
        UNREAL.find_linux_build(str(tmp_path / "My Game.uproject"))
