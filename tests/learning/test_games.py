"""Whole training runs, on steps that are one update old."""

import numpy as np
import pytest

from playfleet.policy.graph import CLIP_RANGE
from tests.learning import games
from tests.learning.harness import algorithm_of, final_return, train

MEMORY = {"memory": {"sequence_length": 4, "memory_size": 16}}


def settings(trainer, steps, hyperparameters=None, **network):
    given = {"batch_size": 64, "learning_rate": 0.01, "learning_rate_schedule": "constant"}
    if trainer == "crossq":
        trainer, given["target_networks"] = "sac", False
    if trainer == "sac":
        given |= {"steps_per_update": 8, "tau": 0.05, "init_entcoef": 0.05}
    else:
        given |= {"buffer_size": 256}
    return {
        "trainer_type": trainer,
        "max_steps": steps,
        "hyperparameters": given | (hyperparameters or {}),
        "network_settings": {"hidden_units": 16, "num_layers": 1, **network},
    }


@pytest.mark.parametrize("trainer", ["ppo", "sac", "crossq", "poca"])
def test_hybrid_masked_actions_are_learned(trainer):
    assert final_return(games.Aim(), **settings(trainer, 5000, normalize=True)) > 0.6


@pytest.mark.parametrize("trainer", ["ppo", "sac", "crossq"])
def test_a_late_reward_is_learned(trainer):
    assert final_return(games.Walk(), **settings(trainer, 6000, hidden_units=32)) > 0.7


def test_a_shared_critic_learns():
    shared = settings("ppo", 6000, {"shared_critic": True}, hidden_units=32)
    assert final_return(games.Walk(), **shared) > 0.7


@pytest.mark.parametrize("trainer", ["ppo", "sac", "crossq", "poca"])
def test_recall_is_learned_with_memory(trainer):
    assert final_return(games.Recall(), **settings(trainer, 4000, **MEMORY)) > 0.8


def test_recall_is_not_learned_without_memory():
    assert final_return(games.Recall(), **settings("ppo", 4000)) < 0.4


@pytest.mark.parametrize("trainer", ["ppo", "sac", "crossq"])
def test_a_camera_is_learned(trainer):
    assert final_return(games.Camera(), **settings(trainer, 2000, {"learning_rate": 0.002})) > 0.8


@pytest.mark.parametrize("seed", range(3))
def test_entities_are_learned_and_a_confident_policy_does_not_collapse(seed):
    _, player = train(games.Crowd(), seed=seed, **settings("ppo", 5000, {"learning_rate": 0.001}))
    assert np.mean(player.returns[2500:]) > 0.9


def test_entities_are_not_learned_by_a_narrow_plain_network():
    class Flat(games.Crowd):
        spec = games.spec_of(games.CHOICE, (1,), (8,))

        def observe(self):
            return [values.reshape(self.agents, -1) for values in super().observe()]

    assert final_return(Flat(), **settings("ppo", 5000, {"learning_rate": 0.001})) < 0.6


def test_goals_are_learned_only_with_conditioning():
    def run(conditioning):
        narrow = settings("ppo", 8000, hidden_units=3, goal_conditioning_type=conditioning)
        return final_return(games.Switch(), **narrow)

    assert run("hyper") > 0.85
    assert run("none") < 0.7


def test_only_poca_credits_an_agent_for_what_its_group_earns_after_it():
    def run(trainer):
        game = games.Sacrifice()
        train(game, **settings(trainer, 6000))
        return np.mean(game.won[-200:])

    assert run("poca") > 0.8
    assert run("ppo") < 0.4


def test_a_group_learns_from_kept_buffers():
    game = games.Sacrifice()
    train(game, **settings("poca", 4000, {"buffers_per_update": 3, "num_epoch": 1}))
    assert np.mean(game.won[-200:]) > 0.8


def test_the_deviation_falls_where_aim_counts_and_stays_in_range_where_it_does_not():
    def deviation(game, **given):
        learner, _ = train(game, **settings("ppo", 4000, given, normalize=True))
        return algorithm_of(learner, game.spec).model.policy.log_std.exp().item() / CLIP_RANGE

    assert deviation(games.Aim()) < 0.2
    assert deviation(games.Aim(), beta=10) == pytest.approx(1)
