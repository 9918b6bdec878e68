"""The unit of a reward does not matter, and a policy that misses nothing comes to rest."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from pytest import approx
from torch import tensor

from playfleet.core.fragment import End
from playfleet.core.learning import InitialState
from playfleet.learning.reward_statistics import Regret, RewardMoments
from playfleet.learning.state.format import LearnerCheckpoint
from tests.learning import games
from tests.learning.harness import Player, algorithm_of
from tests.learning.test_learner import SPEC, learn, origin_of, played, small, tensors, trained

VARIANTS = {"ppo": ("ppo", {}), "poca": ("poca", {}), "sac": ("sac", {})}
VARIANTS |= {"crossq": ("sac", {"target_networks": False})}
every_variant = pytest.mark.parametrize(("trainer", "given"), VARIANTS.values(), ids=VARIANTS)


def sizes(*batches, discount=0.5):
    moments = RewardMoments()
    for rewards in batches:
        moments.update(tensor(rewards), torch.full((len(rewards),), discount))
    return moments.mean_squares().tolist()


def test_the_size_of_returns_worked_out_by_hand():
    assert sizes([3.0, 3.0]) == [9, 36]
    assert sizes([3.0], [-3.0]) == [9, 12]  # a variance of 9, over 1 - 0.5^2
    assert sizes([1.0], discount=1.0) == approx([1, 1000**2])


def test_a_lone_outlier_is_cut_and_the_first_sparse_reward_is_not():
    assert sizes([1.0, 1e6])[0] == (1 + 30**2) / 2
    assert sizes([1.0], [1e6])[0] == (1 + 30**2) / 2
    assert sizes([0.0], [1e6])[0] == 1e12 / 2


def after_three_updates(trainer, given, scale, **behavior):
    learner, _ = small(trainer, given=given, **behavior)
    player = Player(games.Aim())
    for _ in range(3):
        steps = player.play(learner.weights("Game"), 4)
        metrics = learn(learner, replace(steps, rewards=steps.rewards * np.float32(scale))).metrics
    return algorithm_of(learner, SPEC).model.policy.state_dict(), metrics


@every_variant
@pytest.mark.parametrize("scale", [2**-10, 2**10])
def test_the_same_policy_is_learned_and_values_are_in_the_games_units(trainer, given, scale):
    plain, plain_metrics = after_three_updates(trainer, given, 1)
    scaled, metrics = after_three_updates(trainer, given, scale)
    torch.testing.assert_close(scaled, plain)
    value, loss = ("Value", "Q1") if trainer == "sac" else ("Value Estimate", "Value")
    for tag, power in ((f"Policy/Extrinsic {value}", 1), (f"Losses/{loss} Loss", 2)):
        assert metrics[tag] == approx(plain_metrics[tag] * scale**power, rel=1e-4)


def test_strength_still_weighs_the_signals():
    def policy(extrinsic, rnd):
        signals = {"extrinsic": {"strength": extrinsic}, "rnd": {"strength": rnd}}
        return after_three_updates("ppo", {}, 1, reward_signals=signals)[0]["mean.weight"]

    torch.testing.assert_close(policy(8, 1), policy(1, 1 / 8))
    assert not torch.allclose(policy(8, 1), policy(1, 1))


def test_a_change_of_the_unit_leaves_the_estimates_as_they_were():
    algorithm = algorithm_of(trained(device="cpu"), SPEC)

    def estimate():
        return (algorithm.model.values([torch.ones(1, 2)], None) * algorithm.signals.unit).item()

    before, unit = estimate(), algorithm.signals.unit.item()
    algorithm.observe_rewards(torch.full((500, 1), 20.0), torch.zeros(500, dtype=torch.bool))
    assert algorithm.signals.unit > 100 * unit
    assert estimate() == approx(before, rel=1e-4)


@pytest.mark.parametrize("start", [{"resume": False}, {"game_changed": True}])
def test_another_games_rewards_are_measured_anew(start):
    first = trained()
    second, _ = small(initial=replace(origin_of(first), **start))
    steps = played(second)
    learn(second, replace(steps, rewards=steps.rewards / 1000))
    assert tensors(second)["signals.unit"] / tensors(first)["signals.unit"] < 0.003


@pytest.mark.parametrize("trainer", ["ppo", "sac", "poca"])
@pytest.mark.parametrize("resume", [True, False])
def test_a_critic_from_before_the_norms_goes_on_without_them(trainer, resume):
    saved = LearnerCheckpoint.from_bytes(small(trainer)[0].snapshot("Game").state, "old")
    saved.header.normalized_critics = False
    del saved.tensors["signals.unit"], saved.tensors["has_values"]
    initial = replace(origin_of(small(trainer)[0], resume), state=saved.to_bytes())
    learner, joined = small(trainer, initial)
    assert len(joined.notices) == (not resume)
    learn(learner)
    again = LearnerCheckpoint.from_bytes(learner.snapshot("Game").state, "new")
    assert (again.header.normalized_critics, again.tensors["signals.unit"]) == (False, 1)
    assert not any(
        getattr(part, "enabled", False) for part in algorithm_of(learner, SPEC).modules()
    )


def test_an_older_critic_that_does_not_fit_is_replaced_by_a_normalized_one():
    saved = LearnerCheckpoint.from_bytes(small()[0].snapshot("Game").state, "old")
    saved.header.normalized_critics = False
    initial = InitialState("old.pt", saved.to_bytes(), resume=False)
    learner, _ = small(initial=initial, network={"hidden_units": 9})
    assert algorithm_of(learner, SPEC).model.normalized_critics


def pace_after(rewards, terminations=0):
    regret, terminated = Regret(), torch.arange(len(rewards)) < terminations
    regret.update(tensor(rewards), terminated, tensor(0.99))
    return regret.pace()


def test_only_a_policy_that_misses_next_to_nothing_is_slowed():
    assert pace_after([0.1] * 10_000) == 0
    assert pace_after([0.1] * 10_000, terminations=1) == approx(0.2, rel=1e-3)  # 100 steps lost
    assert pace_after([0.1] * 9_900 + [0.0999] * 100) == approx(0.2)
    assert pace_after([1.0] * 9_990 + [-1000.0] * 10) == 1
    assert pace_after([0.1] + [0.0999] * 9_999) == 1
    assert pace_after([0.0] * 10_000) == pace_after([-1.0] * 10_000) == 1


@every_variant
def test_a_policy_at_rest_stays_as_it_is_until_it_fails(trainer, given):
    learner, _ = small(
        trainer, given=given | ({"steps_per_update": 200} if trainer == "sac" else {})
    )
    player = Player(games.Aim(agents=500))

    def changes(end):
        before = learner.weights("Game").graph
        steps = player.play(learner.weights("Game"), 4)
        ends = np.where(steps.ends == End.NONE, steps.ends, np.uint8(end))
        learn(learner, replace(steps, rewards=np.ones_like(steps.rewards), ends=ends))
        return learner.weights("Game").graph != before

    ends = End.TERMINATED, End.TRUNCATED, End.TRUNCATED, End.TERMINATED
    first, _settling, *later = map(changes, ends)
    assert (first, later) == (True, [False, True])
