"""Curiosity, RND, GAIL and cloning: their losses, and their state through a run's life."""

import math
from dataclasses import replace

import numpy as np
import pytest
import torch
from pytest import approx
from torch import tensor

from playfleet.core.errors import PlayfleetError
from playfleet.core.fragment import Demonstration
from playfleet.core.learning import InitialState
from playfleet.core.specs import ActionSpec, SensorSpec
from playfleet.engines.unity.demonstrations import read_demonstrations
from playfleet.learning.cloning import cloning_losses
from playfleet.learning.data.demonstrations import demonstrated_steps
from playfleet.learning.metrics import Metrics
from playfleet.learning.signals import curiosity, gail, rnd
from playfleet.learning.state.format import LearnerCheckpoint
from playfleet.policy.distributions import Categorical, Distribution, Gaussian
from tests.learning.games import spec_of
from tests.learning.harness import Player, algorithm_of, start
from tests.learning.sparse_games import Noise, record
from tests.shared import shared

SMALL = {"hidden_units": 8, "num_layers": 1, "normalize": True, "vis_encode_type": "match3"}
MEMORY = {"memory": {"sequence_length": 2, "memory_size": 4}}
HYBRID, CAMERA = ActionSpec(2, (3, 2)), SensorSpec("camera", (1, 5, 5), "uint8")
PLAIN = spec_of(HYBRID, (3,))
SPECS = {
    "continuous": spec_of(ActionSpec(2), (3,), (0,)),
    "discrete": spec_of(ActionSpec(0, (3, 2)), CAMERA),
    "everything": spec_of(HYBRID, (3, 2), CAMERA, SensorSpec("goal", (2,), goal=True)),
}
TAGS = {
    *(f"Losses/{name} Loss" for name in ("Curiosity Forward", "Curiosity Inverse", "RND")),
    *(f"Losses/{name} Loss" for name in ("GAIL", "GAIL KL", "Pretraining")),
    *(f"Policy/GAIL {name}" for name in ("Policy Estimate", "Expert Estimate", "Grad Mag Loss")),
    *(f"Policy/{name}" for name in ("GAIL Beta", "Curiosity Reward", "Rnd Reward", "Gail Reward")),
}


def everything(trainer="ppo", **network):
    own = {"network_settings": SMALL | network}
    return {
        "trainer_type": trainer,
        "hyperparameters": {"batch_size": 8, "buffer_size": 64}
        | ({"steps_per_update": 8} if trainer == "sac" else {"num_epoch": 1}),
        "reward_signals": {
            "extrinsic": {},
            "curiosity": own,
            "rnd": own,
            "gail": {**own, "demo_path": "demo", "use_actions": True, "use_vail": True},
        },
        "behavioral_cloning": {"demo_path": "demo", "samples_per_update": 8, "num_epoch": 1},
        **own,
    }


def play(learner, spec):
    return Player(Noise(spec)).play(learner.weights(spec.name), 4)


def learn(learner, spec, fragment=None):
    learner.accept(spec.name, fragment or play(learner, spec))
    return learner.update(spec.name)


def saved(learner):
    return LearnerCheckpoint.from_bytes(learner.snapshot("Game").state, "it").tensors


def same(first, second):
    return first.keys() == second.keys() and all(first[n].equal(second[n]) for n in first)


def test_curiosity_losses():
    assert curiosity.forward_errors(tensor([[1.0, 2]]), tensor([[4.0, 6]])).item() == 12.5
    guess = tensor([[0.5, 0, math.log(3), 7, 7]])  # the branches' chances: 1/4, 3/4 and 1/2, 1/2
    taken = tensor([[-0.5, 1, 0, 0, 1]])
    errors = curiosity.inverse_errors(guess, taken, ActionSpec(1, (2, 2)))
    assert errors.item() == approx(1 + math.log(4) + math.log(2))


def test_distillation_errors():
    assert rnd.distillation_errors(tensor([[1.0, 2]]), tensor([[4.0, 6]])).item() == 25


def test_gail_losses():
    three_quarters = tensor([math.log(3)])
    assert gail.imitation_rewards(three_quarters).item() == approx(math.log(4))
    assert gail.imitation_rewards(tensor([1e9])).item() == approx(16.118, abs=1e-3)
    loss = gail.discriminator_loss(policy_logits=three_quarters, expert_logits=tensor([0.0]))
    assert loss.item() == approx(math.log(4) + math.log(2))
    divergence = gail.divergence(tensor([[3.0, 0], [1, 0]]), tensor([1.0, 2]))
    assert divergence.item() == approx((9 + 1) / 2 + 4 - math.log(4) - 1)


def test_only_a_slope_above_one_is_penalised():
    vector, image = torch.ones(2, 1, requires_grad=True), torch.ones(2, 1, 1, 1, requires_grad=True)
    estimates = (3 * vector.flatten() + 4 * image.flatten()) * tensor([1, 0.1])  # slopes 5 and 0.5
    assert gail.gradient_penalty(estimates, [vector, image]).item() == approx((16 + 0) / 2)


def test_beta_follows_the_divergence_and_stays_positive():
    bottleneck, means = gail.VariationalBottleneck(1), torch.zeros(1, gail.LATENTS)
    assert bottleneck.constrain(means, Metrics()).item() == bottleneck.beta.item() == 0
    means[0, 0] = math.sqrt(100.5)
    assert bottleneck.constrain(means, Metrics()).item() == approx(0.05 * 100, rel=1e-4)
    assert bottleneck.beta.item() == approx(0.05, rel=1e-4)


@pytest.mark.parametrize(
    ("squash", "mean", "played"), [("clip", 1.5, 0.5), ("clip", 6, 2), ("tanh", math.log(2), 0.6)]
)
def test_cloning_compares_actions_in_the_games_units(squash, mean, played):
    gaussian = Gaussian(tensor([[mean, 0.0]]), torch.full((1, 2), -30.0))
    categorical = Categorical(tensor([[[0.25, 0.75], [0.5, 0.5]]]).log())
    losses = cloning_losses(
        Distribution(gaussian, categorical), squash, tensor([[0.1, 0]]), tensor([[0, 1]])
    )
    assert losses.item() == approx((played - 0.1) ** 2 / 2 + math.log(4 * 2) / 2)


@pytest.mark.parametrize("trainer", ["ppo", "poca", "sac"])
@pytest.mark.parametrize("kind", SPECS)
def test_every_part_trains_with_every_network(trainer, kind):
    spec, given = SPECS[kind], everything(trainer, **(MEMORY if kind == "everything" else {}))
    learner, _ = start(spec, None, record(Noise(spec)), **given)
    before, updated = saved(learner), learn(learner, spec)
    assert updated.rejected is None
    assert updated.metrics.keys() >= TAGS
    moved = " ".join(name for name, now in saved(learner).items() if not now.equal(before[name]))
    for part in ("curiosity.body", "rnd.predictor", "gail.body", "cloning.optimizer.first"):
        assert part in moved
    assert "rnd.target" not in moved


def test_a_resumed_run_goes_on_exactly():
    demonstrations, given = record(Noise(PLAIN)), everything(**MEMORY)
    learner, _ = start(PLAIN, None, demonstrations, **given)
    learn(learner, PLAIN)
    initial = InitialState("it", learner.snapshot("Game").state, resume=True)
    resumed, joined = start(PLAIN, initial, demonstrations, **given)
    assert joined.notices == []
    assert learn(resumed, PLAIN).metrics == learn(learner, PLAIN).metrics
    assert same(saved(resumed), saved(learner))


def test_a_rejected_update_rolls_every_part_back():
    learner, _ = start(PLAIN, None, record(Noise(PLAIN)), **everything(**MEMORY))
    learn(learner, PLAIN)
    before, fragment = saved(learner), play(learner, PLAIN)
    assert learn(learner, PLAIN, replace(fragment, rewards=fragment.rewards * 1e38)).rejected
    assert same(saved(learner), before)
    assert learn(learner, PLAIN).rejected is None


@pytest.mark.parametrize("trainer", ["ppo", "poca", "sac"])
def test_parts_are_added_and_removed_on_a_resume(trainer):
    demonstrations, full = record(Noise(PLAIN)), everything(trainer)
    bare = full | {"reward_signals": {"extrinsic": {}}, "behavioral_cloning": None}
    initial = None
    for turn, given in enumerate([bare, full, bare]):
        learner, joined = start(PLAIN, initial, demonstrations, **given)
        assert joined.steps == 16 * turn
        assert ("new since" in " ".join(joined.notices)) == (given is full)
        assert learn(learner, PLAIN).metrics.keys() & TAGS == (TAGS if given is full else set())
        initial = InitialState("it", learner.snapshot("Game").state, resume=True)


def test_curiosity_pays_nothing_at_first_and_never_more_than_one():
    given = everything() | {"reward_signals": {"curiosity": {"strength": 1000}}}
    learner, _ = start(PLAIN, None, record(Noise(PLAIN)), device="cpu", **given)
    steps = demonstrated_steps(PLAIN, record(Noise(PLAIN))["demo"])
    signals, some = algorithm_of(learner, PLAIN).signals, steps.transitions(torch.arange(4), "clip")
    assert signals.rewards(some).flatten().tolist() == [0] * 4
    learn(learner, PLAIN)
    assert signals.rewards(some).flatten().tolist() == approx([1] * 4)


def test_cloning_stops_after_its_steps():
    given = everything() | {"behavioral_cloning": {"demo_path": "demo", "steps": 32}}
    learner, _ = start(PLAIN, None, record(Noise(PLAIN)), **given)
    cloned = ["Losses/Pretraining Loss" in learn(learner, PLAIN).metrics for _ in range(3)]
    assert cloned == [True, True, False]


def test_cloning_carries_memory_within_an_episode_only():
    given = everything(**MEMORY) | {"behavioral_cloning": {"demo_path": "demo"}}
    learner, _ = start(PLAIN, None, record(Noise(PLAIN), exchanges=3), **given)
    learn(learner, PLAIN)
    remembers = saved(learner)["behavioral_cloning.memory"].any(1).tolist()
    assert remembers == [False, True] * 4 + [False]  # each episode is a sequence and a half


def test_cloning_bears_a_recorded_action_that_was_masked():
    masked = record(
        Noise(PLAIN), lambda steps: {"action_mask": steps.action_mask & [1, 0, 0, 1, 0] == 1}
    )
    learner, _ = start(PLAIN, None, masked, **everything())
    assert learn(learner, PLAIN).metrics["Losses/Pretraining Loss"] < 5


def test_files_stay_apart_and_may_store_images_differently():
    spec = SPECS["discrete"]
    [in_bytes] = record(Noise(spec), exchanges=2)["demo"]
    steps = in_bytes.steps
    floats = [
        [(v[0] / 255).astype(np.float32)]
        for v in (steps.observations, steps.bootstrap_observations)
    ]
    in_floats = Demonstration(
        "b", spec, replace(steps, observations=floats[0], bootstrap_observations=floats[1])
    )
    assert demonstrated_steps(spec, [in_bytes] * 2).observations[0].dtype == torch.uint8
    joined = demonstrated_steps(spec, [in_bytes, in_floats])
    assert joined.observations[0].max() <= 1
    assert joined.valid[joined.next_index[:16]].tolist() == [True, False] * 8
    learner, _ = start(spec, None, {"demo": [in_floats]}, **everything())
    assert learn(learner, spec).rejected is None


@pytest.mark.parametrize("other", [spec_of(HYBRID, (4,)), spec_of(ActionSpec(2, (2, 3)), (3,))])
def test_a_demonstration_of_another_game_is_refused(other):
    with pytest.raises(PlayfleetError) as refusal:
        start(PLAIN, None, record(Noise(other)), **everything())
    for fact in (PLAIN.describe(), other.describe(), "expert.demo"):
        assert fact in str(refusal.value)


def test_beside_one_that_fits_it_is_left_out_and_named():
    [fitting], [other] = (record(Noise(spec))["demo"] for spec in (PLAIN, spec_of(HYBRID, (4,))))
    both = [replace(other, source="old.demo"), fitting]
    learner, joined = start(PLAIN, None, {"demo": both}, **everything())
    assert ["old.demo" in notice for notice in joined.notices] == [True]
    assert demonstrated_steps(PLAIN, both).valid.sum() == len(fitting.steps)
    assert learn(learner, PLAIN).rejected is None


@pytest.mark.parametrize(
    "name", ["ant-continuous", "discrete-png-hwc", "hybrid-png-chw", "pushbutton-vector"]
)
def test_real_recordings_are_learned_from(name):
    recordings = read_demonstrations(str(shared(f"corpus/unity-demos/{name}.demo")))
    spec, given = recordings[0].spec, everything(vis_encode_type="fully_connected", hidden_units=16)
    given["behavioral_cloning"] |= {"samples_per_update": 512, "batch_size": 64, "strength": 10}
    given["reward_signals"] = {"gail": given["reward_signals"]["gail"]}
    learner, _ = start(spec, None, {"demo": recordings}, **given)
    losses = [learn(learner, spec).metrics["Losses/Pretraining Loss"] for _ in range(12)]
    assert np.mean(losses[-3:]) < losses[0]
