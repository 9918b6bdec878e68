"""Games that are learned with a reward signal or with cloning, and not without."""

import numpy as np
import pytest

from tests.learning import games, sparse_games
from tests.learning.harness import train

SEED = 0
UNPAID = {"extrinsic": {"strength": 0}}
OWN_NETWORK = {"hidden_units": 32, "num_layers": 1}


def score(game, steps, trainer="ppo", rate=0.005, network=None, episodes=200, **behavior):
    given = {"batch_size": 64, "learning_rate": rate, "learning_rate_schedule": "constant"}
    if trainer == "sac":
        given |= {"steps_per_update": 8, "tau": 0.05, "init_entcoef": 0.05}
    else:
        given |= {"buffer_size": 256, "beta": 0.02}
    _, player = train(
        game(seed=SEED),
        seed=SEED,
        trainer_type=trainer,
        max_steps=steps,
        hyperparameters=given,
        network_settings=OWN_NETWORK | (network or {}),
        **behavior,
    )
    return np.mean(player.returns[-episodes:])


def open_lock(**signals):
    return score(sparse_games.Lock, 18000, reward_signals={"extrinsic": {"gamma": 0.9}, **signals})


@pytest.mark.parametrize(("signal", "rate"), [("curiosity", 1e-3), ("rnd", 3e-3)])
def test_novelty_opens_the_lock(signal, rate):
    given = {"strength": 0.1, "gamma": 0.9, "learning_rate": rate}
    given["network_settings"] = OWN_NETWORK | {"normalize": True}
    assert open_lock(**{signal: given}) > 0.7


def test_the_lock_stays_shut_without_novelty():
    assert open_lock() < 0.1


def gail(**options):
    given = {"demo_path": "demo", "learning_rate": 5e-3, "network_settings": OWN_NETWORK}
    return {"gail": given | options}


def imitate_mirror(trainer, **options):
    """Adversaries circle each other, so the score is taken over half of the run."""
    steps = 3000 if trainer == "sac" else 6000
    return score(
        sparse_games.Mirror,
        steps,
        trainer,
        episodes=steps // 2,
        demonstrations=sparse_games.mirror_demonstrations(),
        reward_signals=gail(**options),
    )


@pytest.mark.parametrize(("trainer", "use_vail"), [("ppo", False), ("poca", True), ("sac", False)])
def test_gail_imitates_actions(trainer, use_vail):
    assert imitate_mirror(trainer, use_actions=True, use_vail=use_vail) > 0.25


def test_gail_cannot_imitate_actions_that_it_does_not_see():
    assert imitate_mirror("ppo") < 0.1


def test_gail_imitates_where_the_expert_goes():
    def walk(goal):
        recorded, signals = sparse_games.walk_demonstrations(goal), gail(gamma=0.9)
        return score(games.Walk, 6000, rate=0.01, demonstrations=recorded, reward_signals=signals)

    assert walk(goal=0) > 0.65
    assert walk(goal=2) < -0.5


def clone(game, recorded, trainer, network, strength=100):
    """The trainer's own rate is low, since without rewards it only adds noise."""
    cloning = {"demo_path": "demo", "batch_size": 32, "strength": strength}
    if trainer == "sac":
        cloning |= {"num_epoch": 1, "samples_per_update": 64}
    given = {"demonstrations": recorded, "reward_signals": UNPAID, "behavioral_cloning": cloning}
    return score(game, 2000, trainer, 2e-4, network, episodes=100, **given)


@pytest.mark.parametrize("trainer", ["ppo", "poca", "sac"])
def test_masked_hybrid_actions_are_cloned(trainer):
    assert clone(games.Aim, sparse_games.aim_demonstrations(), trainer, {"normalize": True}) > 0.8


@pytest.mark.parametrize("trainer", ["ppo", "sac"])
def test_recall_is_cloned(trainer):
    memory = {"memory": {"sequence_length": 4, "memory_size": 16}}
    assert clone(games.Recall, sparse_games.recall_demonstrations(), trainer, memory) > 0.8


def test_nothing_is_learned_without_cloning():
    recorded = sparse_games.aim_demonstrations()
    assert clone(games.Aim, recorded, "ppo", {"normalize": True}, strength=0) < 0
