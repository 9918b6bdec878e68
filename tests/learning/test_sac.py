from dataclasses import replace
from itertools import islice

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from pytest import approx
from torch import tensor

from playfleet.core.errors import PlayfleetError
from playfleet.core.fragment import End
from playfleet.core.learning import InitialState
from playfleet.core.specs import ActionSpec, SensorSpec
from playfleet.learning.algorithms.sac import (
    n_step_returns,
    soft_values,
    temperature_losses,
    updates_between,
)
from playfleet.learning.data.replay_buffer import ReplayBuffer
from playfleet.learning.data.steps import StepTable
from playfleet.policy.distributions import Gaussian
from tests.learning.fragments import fragment
from tests.learning.games import spec_of
from tests.learning.harness import algorithm_of, start

SPEC, CPU = spec_of(ActionSpec(1), (1,)), torch.device("cpu")


def test_soft_values_add_entropy_to_each_twin():
    q = tensor([[[3.0, 1.0]], [[2.0, 5.0]]])
    values = soft_values(q, tensor([[1.0, 2.0]]), tensor([0.5, 0.25]))
    assert values.tolist() == [[[4, 2]], [[3, 6]]]


def test_targets_look_ahead_as_far_as_the_episode_goes():
    rewards = tensor([[1.0, 2.0, 4.0]] * 3).unsqueeze(2)
    discounts = tensor([[0.5, 0.5, 0.5], [0.5, 0.0, 0.5], [0.5, 0.5, 0.5]]).unsqueeze(2)
    real = tensor([[True, True, True], [True, True, False], [True, False, False]]).unsqueeze(2)
    returns = n_step_returns(rewards, discounts, real, torch.full((3, 1), 16.0))
    assert returns.ravel().tolist() == [1 + 1 + 1 + 2, 1 + 1, 1 + 8]  # goes on, ends, is cut


def test_a_temperature_falls_only_while_entropy_is_above_its_target():
    logs = torch.zeros(2, requires_grad=True)
    temperature_losses(logs, tensor([[3.0, 0.0]]), tensor([[1.0, 1.0]])).sum().backward()
    assert logs.grad.tolist() == [2, -1]


def test_the_squashed_density_agrees_with_torch():
    torch.manual_seed(0)
    mean, log_std = torch.randn(2, 50, 3, dtype=torch.float64) * 0.5
    action, log_density = Gaussian(mean, log_std).sample_tanh()
    plain = torch.distributions.TransformedDistribution(
        torch.distributions.Normal(mean, log_std.exp()), torch.distributions.TanhTransform()
    )
    torch.testing.assert_close(log_density, plain.log_prob(action).sum(1))


def test_updates_are_counted_exactly_at_any_step():
    assert sum(updates_between(n, n + 1, 2.5) for n in range(2**62, 2**62 + 100)) == 40
    assert updates_between(0, 3, 0.5) == 6


def filled(capacity, *fragments, length=1):
    replay = ReplayBuffer(StepTable.empty(SPEC, 0, CPU), capacity, length)
    for steps in fragments:
        replay.add(steps, StepTable.from_fragment(steps, length, CPU))
    return replay


def held(replay):
    """Each step's observation, after checking that what follows it is its true successor."""
    steps = replay.steps.transitions(replay.starts(), "tanh")
    assert (steps.next_observations[0] == steps.observations[0] + 1).all()
    return sorted(steps.observations[0].ravel().tolist())


def test_each_observation_takes_one_slot_and_sequences_span_fragments():
    parts = [fragment((1, age, 2, End.OPEN), (2, age, 2, End.OPEN)) for age in (0, 2)]
    assert held(filled(10, *parts)) == [100, 101, 102, 103, 200, 201, 202, 203]
    replay = filled(20, *parts, length=3)
    seen = replay.steps.observations[0][replay.steps.sequences(replay.starts(), 3)].squeeze(2)
    assert sorted(seen.tolist()) == [
        [100, 101, 102],
        [103, 104, 104],
        [200, 201, 202],
        [203, 204, 204],
    ]


@settings(derandomize=True, deadline=None, max_examples=60)
@given(
    capacity=st.integers(2, 30),
    loaded_capacity=st.integers(2, 30),
    pieces=st.lists(
        st.tuples(st.integers(1, 3), st.integers(1, 9), st.booleans()), min_size=1, max_size=10
    ),
)
def test_the_ring_never_pairs_a_step_with_a_stranger(capacity, loaded_capacity, pieces):
    ages, parts = {1: 0, 2: 0, 3: 0}, []
    for stream, steps, lost_one in pieces:
        parts.append(fragment((stream, ages[stream], steps, End.OPEN)))
        ages[stream] += steps + lost_one
    replay = filled(capacity, *parts)
    before = held(replay)
    assert len(set(before)) == len(before)
    paths = replay.steps.sequences(replay.starts(), 4)
    moves = replay.steps.observations[0][paths].squeeze(2).diff()
    assert (moves == replay.steps.valid[paths[:, :-1]]).all()
    if len(parts[-1]) < capacity:
        assert set(parts[-1].observations[0].ravel()) <= set(before)

    loaded = filled(loaded_capacity)
    replay.rows_per_part = 4
    for part in replay.save():
        assert held(loaded) == []
        loaded.load(part)
    assert set(held(loaded)) <= set(before)
    assert loaded_capacity < capacity or held(loaded) == before


@pytest.mark.parametrize("read_first", [0, 1, 3])
def test_a_save_holds_the_buffer_as_it_was_whatever_happens_while_it_is_read(read_first):
    replay = filled(12, fragment((1, 0, 9, End.OPEN)), fragment((2, 0, 5, End.OPEN)))
    replay.rows_per_part = 2
    at_once, later = list(replay.save()), replay.save()
    parts = list(islice(later, read_first))
    for steps in (fragment((2, 5, 3, End.OPEN)), fragment((3, 0, 20, End.OPEN))):
        replay.add(steps, StepTable.from_fragment(steps, 1, CPU))
        replay.evict()
        parts.append(next(later))

    loaded = filled(12)
    for part in (*parts, *later):
        loaded.load(part)
    assert held(loaded) == [104, 105, 106, 107, 108, 200, 201, 202, 203, 204]
    assert (len(at_once), loaded.added) == (6, 14)
    with pytest.raises(PlayfleetError, match="lacks a part"):
        filled(12).load(at_once[1])


def test_eviction_takes_absurd_steps_or_else_the_newest():
    replay = filled(
        20, fragment((1, 0, 3, End.OPEN), rewards=[1, 1e38, 1]), fragment((2, 0, 2, End.OPEN))
    )
    replay.evict()
    assert held(replay) == [100, 102, 200, 201]
    replay.evict()
    assert held(replay) == [100, 102]


def test_the_newest_steps_include_one_that_continues_a_stream():
    replay = filled(20, fragment((1, 0, 2, End.OPEN)), fragment((1, 2, 2, End.OPEN)))
    replay.evict()
    assert held(replay) == [100, 101]


def test_a_buffer_that_cannot_fit_is_refused_by_name():
    camera = spec_of(ActionSpec(1), SensorSpec("", (3, 1000, 1000), "uint8"))
    with pytest.raises(PlayfleetError, match="Lower buffer_size"):
        ReplayBuffer(StepTable.empty(camera, 0, CPU), 10**12, 1)  # beyond any address space


def sac(initial=None, **given):
    given = {"batch_size": 8, "steps_per_update": 2, **given}
    return start(SPEC, initial, trainer_type="sac", hyperparameters=given)


def gradient_steps(learner, steps):
    optimizer = algorithm_of(learner, SPEC).critic_optimizer
    before = int(optimizer.steps)
    learner.accept("Game", fragment((1, 0, steps, End.TRUNCATED)))
    assert learner.update("Game").rejected is None
    return int(optimizer.steps) - before


@pytest.mark.parametrize("target_networks", [False, True])
def test_only_weights_before_a_batch_norm_keep_their_length(target_networks):
    learner, _ = sac(target_networks=target_networks)
    assert gradient_steps(learner, 20)
    lengths = algorithm_of(learner, SPEC).model.q.layers[1].weight.norm(dim=2)
    assert torch.allclose(lengths, tensor(0.7)) != target_networks


def test_updates_begin_after_buffer_init_steps_and_keep_their_ratio():
    learner, _ = sac(buffer_init_steps=20)
    assert [gradient_steps(learner, steps) for steps in (15, 9, 1, 1, 10)] == [0, 2, 0, 1, 5]


def test_the_last_steps_move_the_weights_even_within_the_warm_up():
    given = {"batch_size": 8, "buffer_init_steps": 100}
    learner, _ = start(SPEC, trainer_type="sac", hyperparameters=given, max_steps=6)
    assert [gradient_steps(learner, steps) for steps in (5, 1)] == [0, 1]


def test_a_resume_refills_an_empty_buffer_and_never_catches_up():
    learner, _ = sac(steps_per_update=50, save_replay_buffer=True)
    gradient_steps(learner, 400)
    snapshot = learner.snapshot("Game", with_replay=True)
    initial = InitialState("old", snapshot.state, resume=True)
    assert learner.snapshot("Game").replay is None

    resumed, joined = sac(initial)
    assert "gets 40 steps before updates" in joined.notices[0]
    assert [gradient_steps(resumed, steps) for steps in (38, 6)] == [0, 2]

    (replay,) = snapshot.replay
    resumed, joined = sac(replace(initial, replay=replay))
    assert joined.notices == []
    assert len(held(algorithm_of(resumed, SPEC).replay)) == 400
    assert gradient_steps(resumed, 6) == 3

    _, joined = sac(replace(initial, replay=replay[:-50]))
    assert "cannot be loaded" in joined.notices[0]
    assert "gets 40 steps" in joined.notices[1]


def test_a_refill_that_was_interrupted_goes_on():
    def resumed(learner, with_replay):
        snapshot = learner.snapshot("Game", with_replay)
        initial = InitialState("old", snapshot.state, resume=True)
        (replay,) = snapshot.replay or [None]
        return sac(replace(initial, replay=replay), save_replay_buffer=True)[0]

    learner, _ = sac(steps_per_update=50)
    gradient_steps(learner, 400)
    learner = resumed(learner, with_replay=False)
    gradient_steps(learner, 10)
    learner = resumed(learner, with_replay=True)
    assert [gradient_steps(learner, steps) for steps in (30, 6)] == [0, 3]


def test_q_converges_to_the_return_and_time_limits_are_bootstrapped():
    def value(end):
        given = {"batch_size": 8, "steps_per_update": 0.02, "learning_rate": 0.01, "tau": 0.5}
        learner, _ = start(
            SPEC,
            device="cpu",
            trainer_type="sac",
            hyperparameters={**given, "init_entcoef": 0},
            network_settings={"hidden_units": 8, "num_layers": 1},
            reward_signals={"extrinsic": {"gamma": 0.5}},
        )
        steps = fragment(
            *[(stream, 0, 1, end) for stream in range(18)],
            continuous=np.linspace(-3, 3, 18)[:, None],
        )
        same = [np.zeros((18, 1), np.float32)]
        learner.accept("Game", replace(steps, observations=same, bootstrap_observations=same))
        learner.update("Game")
        algorithm = algorithm_of(learner, SPEC)
        q = algorithm.model.q(torch.zeros(1, 1), torch.zeros(1, 1))
        return (q.mean() * algorithm.signals.unit).item()

    assert value(End.TERMINATED) == approx(1, abs=0.1)
    assert value(End.TRUNCATED) == approx(2, abs=0.2)
