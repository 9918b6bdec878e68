import io
from dataclasses import fields, replace

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

from playfleet.core.errors import PlayfleetError
from playfleet.core.fragment import End
from playfleet.core.incident import Kind
from playfleet.core.learning import InitialState
from playfleet.core.specs import ActionSpec, BehaviorSpec, SensorSpec
from playfleet.engines.unity.model import export_model
from playfleet.learning.learner import restore_policy
from playfleet.learning.signals import SIGNALS
from playfleet.learning.signals.base import RewardSignal
from playfleet.learning.state.format import LearnerCheckpoint
from playfleet.policy.acting import OnnxPolicy
from tests.learning import games
from tests.learning.harness import Game, Player, algorithm_of, start
from tests.policy import kinds

TRAINERS = ["ppo", "sac", "poca"]
SPEC = games.Aim.spec


def small(trainer="ppo", initial=None, spec=SPEC, network=None, given=None, **behavior):
    sac = {"steps_per_update": 8, "save_replay_buffer": True} if trainer == "sac" else {}
    return start(
        spec,
        initial,
        trainer_type=trainer,
        hyperparameters={"batch_size": 16, **sac, **(given or {})},
        network_settings={"hidden_units": 8, "normalize": True, **(network or {})},
        **behavior,
    )


def played(learner, game=None, exchanges=4):
    return Player(game or games.Aim()).play(learner.weights("Game"), exchanges)


def learn(learner, steps=None):
    learner.accept("Game", played(learner) if steps is None else steps)
    return learner.update("Game")


def tensors(learner):
    return LearnerCheckpoint.from_bytes(learner.snapshot("Game").state, "test").tensors


def origin_of(learner, resume=True):
    snapshot = learner.snapshot("Game", with_replay=True)
    (replay,) = snapshot.replay or [None]
    return InitialState("old.pt", snapshot.state, resume, replay)


def trained(trainer="ppo", **options):
    learner, _ = small(trainer, **options)
    learn(learner)
    return learner


class Noise(Game):
    """Any spec, with random observations, masks, groups and ends."""

    def __init__(self, spec):
        super().__init__(agents=4)
        self.spec, self.groups = spec, np.array([1, 1, 1, 0])

    def observe(self):
        return kinds.observations(self.spec, self.agents, self.rng.integers(1000))

    def allowed(self):
        return kinds.masks(self.spec, self.agents, self.rng.integers(1000))

    def step(self, actions):
        return self.rng.random(4), self.rng.choice([0, 0, 0, End.TRUNCATED, End.TERMINATED], 4)


@pytest.mark.parametrize("trainer", TRAINERS)
@pytest.mark.parametrize(
    "kind", ["continuous", "discrete", "entities alone", "resnet", "everything"]
)
def test_every_algorithm_trains_every_weight_of_every_network_and_exports_it(trainer, kind):
    sensors, actions, network, _ = kinds.KINDS[kind]
    spec = BehaviorSpec("Game", tuple(sensors), actions)
    learner, _ = small(trainer, spec=spec, network=network)
    model = algorithm_of(learner, spec).model
    before = {name: parameter.detach().clone() for name, parameter in model.named_parameters()}
    assert learn(learner, played(learner, Noise(spec), 8)).rejected is None
    unmoved = [name for name, p in model.named_parameters() if torch.equal(p, before[name])]
    assert [name for name in unmoved if "key.bias" not in name] == []  # softmax cancels that one

    snapshot = learner.snapshot("Game")
    weights, probe = restore_policy(snapshot.state, "test")
    assert weights == snapshot.weights
    assert export_model(weights, snapshot.reference_outputs, {}) == export_model(weights, probe, {})


@pytest.mark.parametrize("trainer", TRAINERS)
@pytest.mark.parametrize("memory", [None, {"sequence_length": 4, "memory_size": 4}])
def test_a_last_single_step_moves_the_weights(trainer, memory):
    learner = trained(trainer, max_steps=65, network={"memory": memory})
    before = tensors(learner)["model.policy.mean.weight"]
    assert learn(learner, played(learner, games.Aim(agents=1), 1)).steps == 65
    assert not torch.equal(tensors(learner)["model.policy.mean.weight"], before)


@pytest.mark.parametrize("trainer", TRAINERS)
def test_a_resumed_run_goes_on_exactly_as_an_unbroken_one(trainer):
    learner = trained(trainer)
    steps = played(learner, games.Aim(seed=5))
    for field in fields(steps):  # as they come out of an object store
        column = getattr(steps, field.name)
        for array in column if isinstance(column, list) else [column]:
            array.flags.writeable = False
    learner.accept("Game", steps)
    resumed, joined = small(trainer, origin_of(learner))
    assert (joined.steps, joined.notices) == (64, [])
    assert learner.update("Game") == learn(resumed, steps)
    torch.testing.assert_close(tensors(resumed), tensors(learner), rtol=0, atol=0)
    assert resumed.weights("Game") == learner.weights("Game")


@pytest.mark.skipif("not torch.cuda.is_available()")
@pytest.mark.parametrize("trainer", TRAINERS)
@pytest.mark.parametrize(("first", "then"), [("cuda", "cpu"), ("cpu", "cuda")])
def test_a_checkpoint_moves_between_gpu_and_cpu(trainer, first, then):
    learner = trained(trainer, device=first)
    moved, joined = small(trainer, origin_of(learner), device=then)
    assert (joined.steps, joined.notices) == (64, [])  # SAC would tell of an empty buffer
    torch.testing.assert_close(tensors(moved), tensors(learner), rtol=0, atol=0)
    assert moved.weights("Game") == learner.weights("Game")
    assert learn(moved).metrics["Losses/Policy Loss"]


def test_a_full_gpu_is_named(monkeypatch):
    def fail(*_, **__):
        raise torch.OutOfMemoryError

    learner, _ = small()
    monkeypatch.setattr(torch.autograd, "grad", fail)
    with pytest.raises(PlayfleetError, match=r"Game: the GPU ran out of memory.*buffer_size"):
        learn(learner)


def test_a_past_policy_is_kept_for_as_long_as_it_is_wanted():
    learner = trained()
    then = learner.snapshot("Game")
    for _ in range(2):
        learner.accept("Game", played(learner))
        learner.update("Game", keep={then.steps})
    past, _ = restore_policy(learner.past("Game", then.steps), "the past")
    assert past.graph == then.weights.graph != learner.weights("Game").graph
    learn(learner)
    with pytest.raises(KeyError):
        learner.past("Game", then.steps)


def test_the_seed_decides_the_weights():
    graphs = [small(seed=seed)[0].weights("Game").graph for seed in (1, 1, 2)]
    assert graphs[0] == graphs[1] != graphs[2]


class Constant(RewardSignal):
    def rewards(self, transitions):
        return torch.ones_like(transitions.rewards)


@pytest.mark.parametrize("trainer", TRAINERS)
def test_a_resume_takes_edited_hyperparameters_and_signals(trainer, monkeypatch):
    monkeypatch.setitem(SIGNALS, "rnd", f"{__name__}:Constant")
    first = trained(trainer)
    edited = {"learning_rate": 0.5e-3, "learning_rate_schedule": "constant"}
    both = {"rnd": {}, "extrinsic": {}}
    second, joined = small(trainer, origin_of(first), given=edited, reward_signals=both)
    assert "rnd" in joined.notices[0]
    kept = tensors(first)
    torch.testing.assert_close({name: tensors(second)[name] for name in kept}, kept)
    metrics = learn(second).metrics
    assert metrics["Policy/Learning Rate"] == 0.5e-3
    assert any(tag.startswith("Policy/Rnd Value") for tag in metrics)

    third, joined = small(trainer, origin_of(second))
    assert (joined.notices, learn(third).steps) == ([], 192)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"trainer": "sac"}, "trainer_type: ppo -> sac"),
        ({"network": {"hidden_units": 9}}, "hidden_units: 8 -> 9"),
        ({"network": {"memory": {"sequence_length": 2}}}, "memory_size: 0 -> 128"),
        ({"given": {"shared_critic": True}}, "shared_critic: False -> True"),
        ({"spec": games.spec_of(SPEC.actions, (3,))}, r"observations \[3\].*observations \[2\]"),
    ],
)
def test_a_resume_refuses_another_shape_and_shows_both(change, message):
    with pytest.raises(PlayfleetError, match=message):
        small(initial=origin_of(trained()), **change)


@pytest.mark.parametrize("trainer", TRAINERS)
@pytest.mark.parametrize("place", [0, 1, 2])
@pytest.mark.parametrize("shape", [(2,), (3, 2), (1, 20, 20)])
def test_weights_carry_over_when_a_sensor_is_added(trainer, place, shape):
    sensors = [SensorSpec("a", (2,)), SensorSpec("b", (2,))]
    old_spec = games.spec_of(SPEC.actions, *sensors)
    old, _ = small(trainer, spec=old_spec)
    learn(old, played(old, Noise(old_spec), 8))
    sensors.insert(place, SensorSpec("added", shape))
    spec = games.spec_of(SPEC.actions, *sensors)
    new, joined = small(trainer, origin_of(old, resume=False), spec)
    assert joined.steps == 0
    assert f"sensor {place} ('added') is new" in joined.notices[1]
    assert all(
        value == 0 for name, value in tensors(new).items() if name.endswith("optimizer.steps")
    )

    def decide(learner, seen):
        actor = OnnxPolicy(learner.weights("Game"), np.random.default_rng(0))
        decisions = actor.act(seen, None, np.zeros((5, 0), np.float32))
        return np.hstack([decisions.continuous, decisions.log_probs])

    seen = kinds.observations(spec, 5)
    assert_allclose(decide(new, seen), decide(old, seen[:place] + seen[place + 1 :]), atol=1e-5)


def test_what_does_not_fit_is_listed():
    spec = games.spec_of(ActionSpec(1, (4,)), (2,))
    _, joined = small(initial=origin_of(trained(), resume=False), spec=spec)
    assert joined.notices[-1] == "Game: these do not fit, and start fresh: policy.logits."


def saved(content):
    file = io.BytesIO()
    torch.save(content, file)
    return file.getvalue()


class Trap:
    sprung = False

    def __reduce__(self):
        return setattr, (Trap, "sprung", True)


def test_damaged_and_foreign_files_are_named():
    learner = trained()
    state = learner.snapshot("Game").state
    weight = tensors(learner)["model.policy.mean.weight"].numpy().tobytes()
    poisoned = LearnerCheckpoint.from_bytes(state, "test")
    poisoned.tensors["model.policy.log_std"][0] = np.nan
    cases = {
        b"": "cut short",
        state[: len(state) // 2]: "cut short",
        state.replace(weight, bytes(len(weight))): "altered",
        saved({"format_version": 1, "header": Trap()}): "another kind of file",
        saved([1, 2]): "not written by playfleet",
        saved({"format_version": 1, "header": "{}"}): "missing or invalid",
        saved({"format_version": 99}): "format 99.*Upgrade",
        poisoned.to_bytes(): "log_std is not finite",
    }
    for content, finding in cases.items():
        with pytest.raises(PlayfleetError, match=f"bad.pt.*{finding}"):
            small(initial=InitialState("bad.pt", content, resume=True))
    assert not Trap.sprung


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("trainer", TRAINERS)
@pytest.mark.parametrize("memory", [None, {"sequence_length": 4, "memory_size": 4}])
@pytest.mark.parametrize("column", ["rewards", "observations"])
def test_an_update_that_overflows_is_undone_and_the_next_one_works(trainer, memory, column):
    learner = trained(trainer, network={"memory": memory})
    before, steps = tensors(learner), played(learner)
    (steps.rewards if column == "rewards" else steps.observations[0])[::2] = 1e38
    updated = learn(learner, steps)
    assert (updated.steps, updated.metrics) == (128, {})
    assert updated.rejected.kind is Kind.BAD_UPDATE
    assert f"{column} up to 1e+38" in updated.rejected.message
    torch.testing.assert_close(tensors(learner), before, rtol=0, atol=0)
    assert [learn(learner).rejected for _ in range(2)] == [None, None]


@pytest.mark.parametrize("trainer", ["ppo", "sac"])
@pytest.mark.parametrize("boundary", [2**31, 2**32, 2**53])
def test_counters_and_the_normalizer_pass_large_counts(trainer, boundary):
    initial, moments = origin_of(trained(trainer)), "model.policy.normalizer.sensors.0."
    old = LearnerCheckpoint.from_bytes(initial.state, "test")
    old.header.steps = boundary - 1
    old.tensors[moments + "count"].fill_(boundary - 1)
    old.tensors[moments + "mean"].zero_()
    old.tensors[moments + "squares"].fill_(boundary)
    linear = {"learning_rate_schedule": "linear", "buffer_size": 640}  # SAC has saved a tenth
    initial = replace(initial, state=old.to_bytes())
    learner, _ = small(trainer, initial, given=linear, max_steps=2 * boundary)
    updated = learn(learner)
    assert updated.steps == learner.snapshot("Game").steps == boundary + 63
    assert updated.metrics["Policy/Learning Rate"] == pytest.approx(1.5e-4)
    assert tensors(learner)[moments + "count"].item() == boundary + 63
    assert_allclose(tensors(learner)[moments + "mean"][0], 64 * 100 / boundary, rtol=0.01)


def test_a_camera_too_small_for_its_encoder_is_refused():
    with pytest.raises(PlayfleetError, match=r"'eye' is 9x8.*needs 20.*match3, fully_connected"):
        small(spec=games.spec_of(SPEC.actions, SensorSpec("eye", (3, 8, 9))))


def test_critics_with_and_without_targets_do_not_mix():
    first, crossq = trained("sac"), {"target_networks": False}
    with pytest.raises(PlayfleetError, match="target_networks: True -> False"):
        small("sac", origin_of(first), given=crossq)
    second, joined = small("sac", origin_of(first, resume=False), given=crossq)
    assert "start fresh" in joined.notices[1] and "q.layers.0" in joined.notices[1]
    assert second.weights("Game").graph == first.weights("Game").graph
