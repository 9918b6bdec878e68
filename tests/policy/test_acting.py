import pickle
import subprocess
import sys

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

from playfleet.policy import graph
from playfleet.policy.acting import OnnxPolicy
from playfleet.policy.distributions import squash
from tests.policy.kinds import KINDS, disturb, make_policy, masks, observations


def actor_of(policy):
    return OnnxPolicy(policy.weights(0), np.random.default_rng(0))


@pytest.mark.parametrize("rows", [1, 7])
@pytest.mark.parametrize("kind", KINDS)
def test_acting_agrees_with_the_torch_policy_after_its_weights_change(kind, rows):
    policy = make_policy(kind)
    policy.weights(0)
    disturb(policy)
    actor, seen, allowed = (
        actor_of(policy),
        observations(policy.spec, rows),
        masks(policy.spec, rows),
    )
    memory = np.random.default_rng(1).random((rows, actor.weights.memory_size), np.float32)
    decisions = actor.act(seen, allowed, memory)

    tensor = torch.from_numpy
    with torch.no_grad():
        features, after = policy.body(policy.normalizer([*map(tensor, seen)]), tensor(memory))
        distribution = policy.distribution(features, tensor(allowed))
        log_probs = distribution.log_probs(tensor(decisions.continuous), tensor(decisions.discrete))
    assert_allclose(decisions.log_probs, log_probs, atol=2e-4)
    assert_allclose(decisions.memory, after, atol=1e-5)
    expected = squash(tensor(decisions.continuous), policy.squash)
    assert_allclose(decisions.actions.continuous, expected, atol=1e-6)
    assert decisions.log_probs.dtype == decisions.actions.continuous.dtype == np.float32
    assert decisions.discrete.dtype == np.int64


def test_samples_follow_the_distribution_and_the_mask():
    policy, rows = make_policy("hybrid"), 20000
    seen = [np.repeat(values, rows, 0) for values in observations(policy.spec, 1)]
    allowed = np.tile([True, False, True, True, True], (rows, 1))
    decisions = actor_of(policy).act(seen, allowed, np.zeros((rows, 0), np.float32))
    with torch.no_grad():
        normalized = policy.normalizer([torch.from_numpy(values) for values in seen])
        distribution = policy(normalized, None, torch.from_numpy(allowed))
    for branch in range(2):
        shares = np.bincount(decisions.discrete[:, branch], minlength=3) / rows
        assert_allclose(shares, distribution.categorical.table[0, branch].exp(), atol=0.015)
    assert not (decisions.discrete[:, 0] == 1).any()
    gaussian = distribution.gaussian
    noise = (decisions.continuous - gaussian.mean.numpy()) / gaussian.log_std.exp().numpy()
    assert_allclose([noise.mean(), noise.std()], [0, 1], atol=0.02)


def test_a_deterministic_policy_takes_the_likeliest_action():
    policy = make_policy("memory", deterministic=True)
    reference = policy.reference_outputs()
    decisions = actor_of(policy).act(reference.observations, None, reference.memory)
    assert_allclose(decisions.actions.continuous, reference.continuous, atol=1e-5)
    assert (decisions.discrete == reference.discrete).all()


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("scale", [1e10, 1e25, 3e38])
@pytest.mark.parametrize("kind", ["tanh", "discrete", "memory", "goal", "entities alone"])
def test_huge_observations_give_finite_and_allowed_actions(kind, scale):
    policy, rows = make_policy(kind), 50
    actor, allowed = actor_of(policy), masks(policy.spec, rows)
    seen = [np.sign(values) * np.float32(scale) for values in observations(policy.spec, rows)]
    decisions = actor.act(seen, allowed, np.zeros((rows, actor.weights.memory_size), np.float32))
    for values in (decisions.continuous, decisions.log_probs, decisions.memory):
        assert np.isfinite(values).all()
    assert (np.abs(decisions.actions.continuous) <= 1).all()
    starts = np.cumsum([0, *policy.spec.actions.branches])[:-1]
    assert np.take_along_axis(allowed, starts + decisions.discrete, 1).all()


def test_a_wholly_masked_branch_is_uniform_in_acting_and_in_training():
    policy, rows = make_policy("hybrid"), 200
    seen, allowed = observations(policy.spec, rows), np.zeros((rows, 5), bool)
    decisions = actor_of(policy).act(seen, allowed, np.zeros((rows, 0), np.float32))
    assert set(decisions.discrete[:, 1]) == {0, 1}
    assert_allclose(decisions.log_probs[:, 2:], np.tile(-np.log([3, 2]), (rows, 1)), atol=1e-6)
    distribution = policy([*map(torch.from_numpy, seen)], None, torch.from_numpy(allowed))
    assert_allclose(distribution.categorical.entropies()[0].detach(), np.log([3, 2]), atol=1e-6)


def test_acting_and_exporting_import_no_torch():
    modules = "sys, playfleet.policy.acting, playfleet.engines.unity.model"
    code = f"import {modules}; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


@pytest.mark.parametrize("kind", ["hybrid", "tanh"])
def test_small_batches_get_fresh_noise_and_their_own_log_probabilities(kind):
    policy, calls = make_policy(kind), 1500  # several times what is drawn at once
    actor, seen = actor_of(policy), [np.repeat(v, 3, 0) for v in observations(policy.spec, 1)]
    made = [actor.act(seen, None, np.zeros((3, 0), np.float32)) for _ in range(calls)]
    continuous, discrete, log_probs = (
        torch.from_numpy(np.concatenate([getattr(each, name) for each in made]))
        for name in ("continuous", "discrete", "log_probs")
    )
    with torch.no_grad():
        normalized = policy.normalizer([torch.from_numpy(np.repeat(v, calls, 0)) for v in seen])
        allowed = torch.ones(3 * calls, sum(policy.spec.actions.branches), dtype=torch.bool)
        distribution = policy(normalized, None, allowed)
    assert_allclose(log_probs, distribution.log_probs(continuous, discrete), atol=2e-4)
    assert len(continuous.unique(dim=0)) == 3 * calls
    if distribution.categorical:
        shares = np.bincount(discrete[:, 0]) / len(discrete)
        assert_allclose(shares, distribution.categorical.table[0, 0].exp(), atol=0.03)


@pytest.mark.skipif("not (torch.cuda.is_available() and graph.has_gpu_build())")
def test_a_process_without_torch_acts_on_the_gpu():
    script = (
        "import pickle, sys, numpy; from playfleet.policy.acting import OnnxPolicy\n"
        "weights, seen = pickle.load(sys.stdin.buffer)\n"
        "actor = OnnxPolicy(weights, numpy.random.default_rng())\n"
        "actor.act(seen, None, numpy.zeros((2, 0), 'f'))\n"
        "print(actor._session.get_providers()[0], actor.notices, 'torch' in sys.modules)"
    )
    policy = make_policy("simple")
    given = pickle.dumps((policy.weights(0), observations(policy.spec, 2)))
    said = subprocess.check_output([sys.executable, "-c", script], input=given).decode()
    assert said.splitlines()[-1] == f"{graph.GPU} [] False"
