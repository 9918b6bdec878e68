"""Checkpoints of mlagents-learn: a real one, and others written out by their documented names."""

import io

import numpy as np
import pytest
import torch
import yaml

from playfleet.core.errors import PlayfleetError
from playfleet.core.learning import InitialState
from playfleet.core.specs import ActionSpec, BehaviorSpec, SensorSpec
from playfleet.learning.learner import restore_policy
from playfleet.policy.acting import OnnxPolicy
from playfleet.policy.graph import open_session
from tests.learning.games import spec_of
from tests.learning.harness import Player, algorithm_of, start
from tests.learning.sparse_games import Noise, record
from tests.shared import shared

HYBRID = ActionSpec(2, (3, 2))
PLAIN = spec_of(HYBRID, (5,))
NETWORK = {"hidden_units": 8, "normalize": True}
SENSOR = "network_body.observation_encoder.processors.0."
LAYERS = "network_body._body_endoder.seq_layers."
GAUSSIAN = "action_model._continuous_distribution."
BRANCHES = "action_model._discrete_distribution.branches."
HEAD = "value_heads.value_heads.extrinsic"


def layers(shapes, prefix=""):
    """Random weights and biases, from each layer's name and weight shape."""
    return {
        f"{prefix}{name}.{part}": torch.randn(size) / 4
        for name, shape in shapes.items()
        for part, size in (("weight", shape), ("bias", shape[:1]))
    }


def vector_body(inputs=5, count=10):
    moments = {
        "normalization_steps": torch.tensor(count),
        "running_mean": torch.full((5,), 2.0),
        "running_variance": torch.full((5,), 90.0),
    }
    twice = (SENSOR, SENSOR.replace("observation_encoder.", ""))
    named = {f"{sensor}normalizer.{key}": t for sensor in twice for key, t in moments.items()}
    return named | layers({"0": (8, inputs), "2": (8, 8)}, LAYERS)


def actor(body, features=8, trainer="ppo"):
    deviation = {f"{GAUSSIAN}log_sigma": torch.randn(1, 2)}
    if trainer == "sac":
        deviation = layers({f"{GAUSSIAN}log_sigma": (2, features)})
    heads = {f"{GAUSSIAN}mu": (2, features)}
    heads |= {f"{BRANCHES}0": (3, features), f"{BRANCHES}1": (2, features)}
    return {"version_number": torch.tensor([3.0]), **body, **deviation, **layers(heads)}


def adam(*modules):
    """A state in which each first moment is twice its parameter, and each second its square."""
    named = [item for module in modules for item in module.items() if "normalizer" not in item[0]]
    state = {
        number: {"step": torch.tensor(77.0), "exp_avg": 2 * t, "exp_avg_sq": t * t}
        for number, (name, t) in enumerate(named)
        if name not in ("version_number", "network_body._current_max_agents")
    }
    return {"state": state}


def checkpoint(trainer="ppo", steps=1000, count=10):
    torch.manual_seed(0)
    policy = actor(vector_body(count=count), trainer=trainer)
    if trainer == "ppo":
        critic = vector_body() | layers({HEAD: (1, 8)})
        rest = {"critic": critic, "value_optimizer": adam(policy, critic)}
    elif trainer == "poca":
        shapes = {
            "obs_encoder.self_ent_encoder.seq_layers.0": (8, 5),
            "obs_action_encoder.self_ent_encoder.seq_layers.0": (8, 12),
            **{f"self_attn.fc_{name}": (8, 8) for name in ("q", "k", "v", "out")},
            **{f"linear_encoder.seq_layers.{number}": (8, 8) for number in (0, 2)},
        }
        critic = {"network_body._current_max_agents": torch.tensor(3.0)}
        critic |= layers(shapes, "network_body.") | layers({HEAD: (1, 9)})
        rest = {"critic": critic, "adam": adam(policy, critic)}
    else:
        q = {
            f"q{twin}_network.{name}": tensor
            for twin in (1, 2)
            for name, tensor in (vector_body(inputs=7) | layers({HEAD: (5, 8)})).items()
        }
        v = vector_body() | layers({HEAD: (1, 8)})
        rest = {"q_network": q, "value_network": v}
        rest |= {"policy_optimizer": adam(policy), "value_optimizer": adam(q, v)}
    step = {"_GlobalSteps__global_step": torch.tensor([steps])}
    return {"Policy": policy, "global_step": step} | {f"Optimizer:{k}": v for k, v in rest.items()}


def to_bytes(content):
    file = io.BytesIO()
    torch.save(content, file)
    return file.getvalue()


def load(content, spec=PLAIN, resume=True, trainer="ppo", network=NETWORK, **behavior):
    initial, demonstrations = InitialState("old.pt", to_bytes(content), resume), record(Noise(spec))
    learner, joined = start(
        spec, initial, demonstrations, trainer_type=trainer, network_settings=network, **behavior
    )
    state = {
        name: tensor.cpu() for name, tensor in algorithm_of(learner, spec).state_dict().items()
    }
    return state, joined.steps, " ".join(joined.notices)


def test_a_real_checkpoint_acts_as_its_model_does_and_trains_on():
    run = shared("corpus/unity-models/PushButton_1")
    given = yaml.safe_load((run / "configuration.yaml").read_text())["behaviors"]["PushButton"]
    given["network_settings"]["deterministic"] = True
    model = open_session((run / "PushButton.onnx").read_bytes())
    sensors = [i for i in model.get_inputs() if i.name.startswith("obs_")]
    spec = BehaviorSpec(
        "PushButton",
        tuple(SensorSpec(i.name, tuple(i.shape[1:])) for i in sensors),
        ActionSpec(0, (3, 3, 2)),
    )
    initial = InitialState("it", (run / "PushButton" / "checkpoint.pt").read_bytes(), resume=True)
    learner, joined = start(spec, initial, **given)
    assert joined.steps == 500_019
    assert joined.notices == ["PushButton: it is a checkpoint of mlagents-learn."]

    rng = np.random.default_rng(0)
    seen = {i.name: rng.normal(size=(500, *i.shape[1:])).astype(np.float32) for i in sensors}
    feed = seen | {"action_masks": np.ones((500, 8), np.float32)}
    [theirs] = model.run(["deterministic_discrete_actions"], feed)
    weights, no_memory = learner.weights("PushButton"), np.zeros((500, 0), np.float32)
    ours = OnnxPolicy(weights, rng).act(list(seen.values()), None, no_memory).discrete
    assert len(np.unique(theirs, axis=0)) > 3
    assert (ours == theirs).all()

    learner.accept("PushButton", Player(Noise(spec)).play(weights, 4))
    assert learner.update("PushButton").rejected is None
    assert restore_policy(learner.snapshot("PushButton").state, "ours")[0].spec == spec


def test_ppo_resumes_with_its_normalizer_critic_and_moments():
    content = checkpoint()
    state, steps, notices = load(content)
    policy, critic = content["Policy"], content["Optimizer:critic"]
    assert (steps, notices) == (1000, "Game: old.pt is a checkpoint of mlagents-learn.")
    assert state["model.policy.normalizer.sensors.0.center"].tolist() == [2] * 5
    assert state["model.policy.normalizer.sensors.0.deviation"].tolist() == [3] * 5
    assert state["model.policy.logits.weight"][3:].equal(policy[f"{BRANCHES}1.weight"])
    assert state["model.critic.layers.1.weight"].equal(critic[f"{LAYERS}2.weight"])
    assert state["optimizer.steps"] == 77
    trained = [name for name in state if name.startswith("model.") and "normalizer" not in name]
    for name in trained:
        path = name.removeprefix("model.").replace(".", "/")
        assert state[f"optimizer.first/{path}"].equal(2 * state[name])
        assert state[f"optimizer.second/{path}"].equal(state[name].square())


def test_a_shared_critic_resumes():
    policy = actor(vector_body()) | layers({HEAD: (1, 8)})
    content = checkpoint() | {"Policy": policy, "Optimizer:critic": policy}
    content["Optimizer:value_optimizer"] = adam(policy)
    state, _, notices = load(content, hyperparameters={"shared_critic": True})
    assert "fresh" not in notices
    assert state["optimizer.first/value_heads/extrinsic/bias"].equal(2 * policy[f"{HEAD}.bias"])


def test_poca_resumes_with_its_critic_reading_the_games_units():
    content = checkpoint("poca")
    state, _, notices = load(content, trainer="poca")
    theirs = content["Optimizer:critic"]
    doing = theirs["network_body.obs_action_encoder.self_ent_encoder.seq_layers.0.weight"]
    assert notices == "Game: old.pt is a checkpoint of mlagents-learn."
    assert state["model.group_critic.largest"] == 3
    scale = torch.tensor([1] * 5 + [3] * 2 + [1] * 5)
    assert state["model.group_critic.doing.weight"].equal(doing * scale)
    key = theirs["network_body.self_attn.fc_k.weight"]
    assert state["optimizer.first/group_critic/attention/key/weight"].equal(2 * key)


def test_sac_resumes_with_both_q_networks():
    content = checkpoint("sac")
    state, _, notices = load(content, trainer="sac")
    q = content["Optimizer:q_network"]
    twins = torch.stack([q[f"q{twin}_network.{LAYERS}0.weight"] for twin in (1, 2)])
    assert state["model.q.layers.0.weight"].equal(twins)
    assert state["model.target.layers.0.weight"].equal(twins)
    assert state["critic_optimizer.first/layers/0/weight"].equal(2 * twins)
    assert state["policy_optimizer.first/mean/bias"].equal(2 * state["model.policy.mean.bias"])
    assert "init_entcoef" in notices
    assert "new since" not in notices


def image_body(convolutions, features, dense="dense.0"):
    plain = {"0": (8, 8), "2": (8, 8)}
    return layers({**convolutions, dense: (8, features)}, SENSOR) | layers(plain, LAYERS)


def convolutions(*shapes):
    return {f"conv_layers.{2 * i}": (o, c, k, k) for i, (o, c, k) in enumerate(shapes)}


def resnet():
    shapes = {}
    for stage, (inputs, filters) in enumerate([(1, 16), (16, 32), (32, 32)]):
        shapes[f"sequential.{4 * stage}"] = (filters, inputs, 3, 3)
        for block, layer in [(2, 1), (2, 3), (3, 1), (3, 3)]:
            shapes[f"sequential.{4 * stage + block}.layers.{layer}"] = (filters, filters, 3, 3)
    return shapes


def memory_body():
    shapes = {"weight_ih": (32, 8), "weight_hh": (32, 8), "bias_ih": (32,), "bias_hh": (32,)}
    lstm = {f"network_body.lstm.lstm.{name}_l0": torch.randn(s) for name, s in shapes.items()}
    return layers({"0": (8, 5), "2": (8, 8)}, LAYERS) | lstm


def goal_body():
    shapes = {"0": (8, 5), "2.hypernet.0": (8, 5), "2.hypernet.2": (8, 8), "2.hypernet.5": (64, 8)}
    prefix = "network_body._body_endoder.layers."
    return layers(shapes, prefix) | {f"{prefix}2.bias": torch.randn(8)}


def entity_body():
    shapes = {
        "processors.0.self_ent_encoder.seq_layers.0": (128, 131),
        "x_self_encoder.seq_layers.0": (128, 5),
        **{f"rsa.fc_{name}": (128, 128) for name in ("q", "k", "v", "out")},
    }
    encoder = layers(shapes, "network_body.observation_encoder.")
    return encoder | layers({"0": (8, 133), "2": (8, 8)}, LAYERS)


IMAGES = {
    "simple": (convolutions((16, 1, 8), (32, 16, 4)), 32 * 3 * 3),
    "nature_cnn": (convolutions((32, 1, 8), (64, 32, 4), (64, 64, 3)), 64),
    "match3": (convolutions((35, 1, 3), (144, 35, 3)), 144 * 32 * 32),
    "fully_connected": ({}, 36 * 36),
    "resnet": (resnet(), 32 * 3 * 3, "dense"),
}
BODIES = {
    "memory": (memory_body, [(5,)], {"memory": {"memory_size": 16}}),
    "goal": (goal_body, [SensorSpec("goal", (5,), goal=True)], {}),
    "entities": (entity_body, [(4, 3), (5,)], {}),
    **{
        kind: (
            lambda kind=kind: image_body(*IMAGES[kind]),
            [(1, 36, 36)],
            {"vis_encode_type": kind},
        )
        for kind in IMAGES
    },
}


@pytest.mark.parametrize("kind", BODIES)
def test_every_tensor_of_every_network_finds_its_layer(kind):
    build, sensors, network = BODIES[kind]
    body = build()
    content = checkpoint() | {"Policy": actor(body)}
    content["Optimizer:critic"] = build() | layers({HEAD: (1, 8)})
    state, _, notices = load(
        content, spec_of(HYBRID, *sensors), network={"hidden_units": 8, **network}
    )
    ours = [tensor for name, tensor in state.items() if name.startswith("model.policy.body.")]
    assert len(ours) == len(body)
    assert all(any(theirs.equal(tensor) for tensor in ours) for theirs in body.values())
    assert "new since" not in notices
    assert "no moments that fit" in notices  # they are those of another network


def test_signal_models_are_taken_whole_or_not_at_all():
    def body(prefix):
        return layers({"0": (8, 5), "2": (8, 8)}, f"{prefix}._body_endoder.seq_layers.")

    content = checkpoint() | {
        "Module:RND-pred": body("_encoder"),
        "Module:RND-target": body("_encoder"),
        "Module:GAIL": body("encoder") | layers({"_estimator.0": (1, 8)}),
        "Module:Curiosity": body("_state_encoder"),
    }
    own = {"network_settings": {"hidden_units": 8}}
    signals = {"rnd": own, "curiosity": own, "gail": {**own, "demo_path": "demo"}}
    state, _, notices = load(content, reward_signals=signals)
    first = "._body_endoder.seq_layers.0.weight"
    target, unused = content["Module:RND-target"], content["Module:Curiosity"]
    assert state["signals.rnd.target.layers.0.weight"].equal(target[f"_encoder{first}"])
    assert state["signals.gail.head.weight"].equal(content["Module:GAIL"]["_estimator.0.weight"])
    assert not state["signals.curiosity.body.layers.0.weight"].equal(
        unused[f"_state_encoder{first}"]
    )
    assert "its curiosity model has another shape" in notices


def test_counts_that_wrapped_are_repaired():
    state, steps, notices = load(checkpoint(steps=-(2**31) + 5, count=-(2**31) + 6))
    assert steps == 2**31 + 5
    assert state["model.policy.normalizer.sensors.0.count"] == 2**31 + 6
    assert "step count had wrapped past 2^31 to -2,147,483,643, and is 2,147,483,653" in notices
    assert "count of policy.normalizer.sensors.0 had wrapped" in notices


@pytest.mark.parametrize(
    ("changes", "finding"),
    [
        ({"spec": spec_of(HYBRID, (6,))}, "encoded observations is 6 here and 5 there"),
        ({"spec": spec_of(HYBRID, (2,), (3,))}, r"normalizer.sensors.0.mean is \[2\] here"),
        ({"spec": spec_of(ActionSpec(2, (2, 3)), (5,))}, r"\[2, 3\] here and \[3, 2\] there"),
        ({"network": NETWORK | {"hidden_units": 16}}, "hidden_units is 16 here and 8 there"),
        ({"network": NETWORK | {"num_layers": 1}}, "num_layers is 1 here and 2 there"),
        ({"network": NETWORK | {"normalize": False}}, "normalize is False here and True there"),
        ({"network": NETWORK | {"memory": {}}}, "memory_size is 128 here and 0 there"),
        ({"trainer": "sac"}, "trainer_type is sac here and ppo there"),
    ],
)
def test_a_resume_that_does_not_fit_shows_both_sides(changes, finding):
    with pytest.raises(PlayfleetError, match=f"old.pt.*{finding}.*--initialize-from"):
        load(checkpoint(), **changes)


def test_initializing_takes_what_fits_and_lists_the_rest():
    content = checkpoint()
    state, steps, notices = load(content, spec_of(ActionSpec(2, (2, 3)), (5,)), resume=False)
    assert steps == state["optimizer.steps"] == 0
    assert state["model.policy.mean.weight"].equal(content["Policy"][f"{GAUSSIAN}mu.weight"])
    assert notices.endswith("start fresh: policy.logits.")


def test_unusable_files_are_named():
    content = checkpoint()
    with pytest.raises(PlayfleetError, match=r"old\.pt is a checkpoint of mlagents-learn.*\.onnx"):
        restore_policy(to_bytes(content), "old.pt")
    with pytest.raises(PlayfleetError, match=r"old\.pt is laid out unlike"):
        load(content | {"Policy": [1]})
    content["Policy"][f"{LAYERS}0.bias"][0] = torch.nan
    with pytest.raises(PlayfleetError, match=r"old\.pt.*layers\.0\.bias is not finite"):
        load(content)
