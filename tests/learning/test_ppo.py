import math
from unittest import mock

import numpy as np
import pytest
import torch
from pytest import approx
from torch import tensor

from playfleet.core.fragment import End
from playfleet.core.specs import ActionSpec
from playfleet.learning.algorithms.poca import NO_MEMBER, group_members
from playfleet.learning.algorithms.ppo import (
    clipped_surrogate,
    discounted_sums,
    hinge_penalty,
    importance_weights,
)
from playfleet.learning.backend.adam import Adam
from playfleet.learning.data.steps import stitch
from playfleet.learning.metrics import Metrics
from tests.learning.fragments import fragment
from tests.learning.games import spec_of
from tests.learning.harness import algorithm_of, start

SPEC = spec_of(ActionSpec(1), (1,))


@pytest.mark.parametrize(
    ("ratio", "advantage", "objective"), [(2, 10, 12), (2, -10, -20), (0.5, 10, 5), (0.5, -10, -8)]
)
def test_only_gains_beyond_the_clip_are_ignored(ratio, advantage, objective):
    assert clipped_surrogate(tensor(math.log(ratio)), tensor(advantage), 0.2) == approx(objective)


@pytest.mark.parametrize("longest", [1, 2, 5, 64])
def test_discounted_sums_agree_with_a_plain_loop(longest):
    torch.manual_seed(0)
    terms, carry = torch.randn(200, 2), torch.rand(200, 2)
    carry[longest - 1 :: longest] = carry[-1] = 0
    plain = torch.zeros(201, 2)
    for step in reversed(range(200)):
        plain[step] = terms[step] + carry[step] * plain[step + 1]
    torch.testing.assert_close(discounted_sums(terms, carry, longest), plain[:-1])


def test_adam_agrees_with_torch():
    torch.manual_seed(0)
    ours, theirs = torch.nn.Linear(3, 2), torch.nn.Linear(3, 2)
    theirs.load_state_dict(ours.state_dict())
    adam, plain = Adam(ours.named_parameters()), torch.optim.Adam(theirs.parameters(), 0.1)
    for x in torch.randn(5, 4, 3):
        adam.minimize(ours(x).square().mean(), 0.1)
        plain.zero_grad()
        theirs(x).square().mean().backward()
        plain.step()
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict())


def test_each_of_adams_groups_has_its_own_rate():
    layer = torch.nn.Linear(1, 1)
    before = [parameter.item() for parameter in layer.parameters()]
    adam = Adam(layer.named_parameters(), lambda name: int(name == "bias"))
    adam.minimize(layer(torch.ones(1)).sum(), tensor([0.1, 0.5]))
    assert [layer.weight.item() + 0.1, layer.bias.item() + 0.5] == approx(before, abs=1e-6)


def test_streams_are_joined_except_across_lost_steps():
    joined = stitch(
        [
            fragment((1, 2, 1, End.TERMINATED), (2, 5, 1, End.OPEN)),
            fragment((1, 0, 2, End.OPEN), (2, 0, 2, End.OPEN), (3, 6, 1, End.TRUNCATED)),
        ]
    )
    assert joined.observations[0].ravel().tolist() == [100, 101, 102, 200, 201, 205, 306]
    assert joined.ends.tolist() == [0, 0, End.TERMINATED, 0, End.OPEN, End.OPEN, End.TRUNCATED]
    assert joined.bootstrap_observations[0].ravel().tolist() == [103, 202, 206, 307]


def estimated_returns(steps, heads, weights=None, **behavior):
    """With gamma 0.5 and lambda 1, under a critic that values everything at 8."""
    learner, _ = start(SPEC, device="cpu", reward_signals={"extrinsic": {"gamma": 0.5}}, **behavior)
    algorithm = algorithm_of(learner, SPEC)
    head = algorithm.model.get_submodule(heads)["extrinsic"]
    with torch.no_grad():
        head.weight.zero_()
        head.bias.fill_(8)
        buffer = algorithm.prepare(steps)
        weights = buffer.pad_to_table(tensor(weights or [1.0] * len(steps)).unsqueeze(1))
        rewards = buffer.steps.rewards[: len(steps), None]
        _, returns = algorithm.compute_gae(buffer, rewards, 0.5 * buffer.traces(weights), Metrics())
    return returns.ravel().tolist()


@pytest.mark.parametrize(
    ("end", "horizon", "weights", "returns"),
    [
        (End.TERMINATED, 64, None, [1.75, 1.5, 1]),
        (End.TRUNCATED, 64, None, [2.75, 3.5, 5]),
        (End.OPEN, 64, None, [2.75, 3.5, 5]),
        (End.TERMINATED, 2, None, [3.5, 5, 1]),
        (End.TERMINATED, 64, [1, 1, 0.5], [2.625, 3.25, 1]),
    ],
)
def test_returns_worked_out_by_hand(end, horizon, weights, returns):
    steps = fragment((1, 0, 3, end))
    assert estimated_returns(steps, "value_heads", weights, time_horizon=horizon) == returns


@pytest.mark.parametrize(
    ("ratios", "weight"), [([0.5], 0.5), ([3, 0.5], 0.5), ([0.5] * 2, 0.25), ([0.5] * 40, 0.25)]
)
def test_weights_are_truncated_and_many_heads_count_as_two(ratios, weight):
    assert importance_weights(tensor([ratios]).log()).item() == approx(weight, 1e-5)


def test_only_a_fall_far_beyond_the_clip_is_penalized():
    assert hinge_penalty(tensor([5, -0.6, -2.7]), 0.2).tolist() == approx([0, 0, 2])


def test_returns_cross_the_ends_of_training_sequences():
    steps = fragment((1, 0, 3, End.TRUNCATED), (2, 0, 1, End.TERMINATED), memory=np.zeros((4, 4)))
    network = {"memory": {"sequence_length": 2, "memory_size": 4}}
    assert estimated_returns(steps, "value_heads", network_settings=network) == [2.75, 3.5, 5, 1]


def test_groupmates_are_those_of_the_same_group_and_exchange():
    pieces = [(1, 0, 2, End.OPEN), (2, 0, 1, End.OPEN), (3, 0, 1, End.OPEN), (4, 0, 1, End.OPEN)]
    members = group_members(fragment(*pieces, groups=[7, 7, 0, 7, 0]))
    assert members.tolist() == [[0, 3], [1, NO_MEMBER], [2, NO_MEMBER], [3, 0], [4, NO_MEMBER]]


def test_poca_shares_rewards_and_bootstraps_from_survivors():
    steps = fragment(
        (1, 0, 1, End.TERMINATED),
        (2, 0, 2, End.TERMINATED),
        groups=[7, 7, 7],
        rewards=[1, 2, 4],
        group_rewards=[10, 10, 0],
    )
    returns = estimated_returns(steps, "group_critic.heads", trainer_type="poca")
    assert returns == [13 + 0.5 * 8, 13 + 0.5 * 4, 4]


def test_a_game_first_sees_a_deviation_of_six_tenths():
    learner, _ = start(SPEC, hyperparameters={"learning_rate": 0})
    learner.accept("Game", fragment((1, 0, 10, End.OPEN)))
    entropy = learner.update("Game").metrics["Policy/Entropy"]  # of samples, which are divided by 3
    assert entropy == approx(0.5 + math.log(3 * 0.6 * math.tau**0.5))


def test_schedules_use_the_count_at_the_start_and_no_step_is_dropped():
    given = {"batch_size": 4, "num_epoch": 2, "learning_rate": 0.01, "beta": 0.1, "epsilon": 0.3}
    learner, _ = start(SPEC, max_steps=20, hyperparameters=given)
    for age, share in ((0, 1), (10, 0.5)):
        learner.accept("Game", fragment((1, age, 10, End.OPEN)))
        metrics = learner.update("Game").metrics
        assert metrics["Policy/Learning Rate"] == approx(0.01 * share)
        assert metrics["Policy/Beta"] == approx(0.1 * share, abs=1e-5)
        assert metrics["Policy/Epsilon"] == approx(0.1 + 0.2 * share)
    assert metrics["Policy/Lag"] == 1

    buffer = algorithm_of(learner, SPEC).prepare(fragment((1, 0, 10, End.OPEN)))
    batches = [batch.indices.tolist() for batch in buffer.minibatches(1)]
    assert len(batches) == 2
    assert sorted(batches[0] + batches[1]) == list(range(10))


@pytest.mark.parametrize(("steps", "estimates"), [(60, 1), (120, 2), (800, 4)])
def test_advantages_are_estimated_every_100_gradient_steps_but_at_most_twice_an_epoch(
    steps, estimates
):
    tuning = {"batch_size": 2, "buffer_size": steps, "num_epoch": 2}
    learner, _ = start(SPEC, hyperparameters=tuning, network_settings={"hidden_units": 4})
    algorithm = algorithm_of(learner, SPEC)
    algorithm.compute_gae = mock.Mock(wraps=algorithm.compute_gae)
    learner.accept(SPEC.name, fragment((1, 0, steps, End.OPEN)))
    learner.update(SPEC.name)
    assert algorithm.compute_gae.call_count == estimates
