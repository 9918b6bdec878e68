"""One small policy of every kind."""

import numpy as np
import torch

from playfleet.core.specs import ActionSpec, BehaviorSpec, SensorSpec
from playfleet.policy.network import Policy
from playfleet.settings.behavior import NetworkSettings

VECTOR, GOAL = SensorSpec("vector", (5,)), SensorSpec("goal", (3,), goal=True)
CAMERA, ENTITIES = SensorSpec("camera", (3, 38, 36), "uint8"), SensorSpec("entities", (4, 3))
HYBRID = ActionSpec(2, (3, 2))
MEMORY = {"memory": {"sequence_length": 4, "memory_size": 12}}

KINDS = {  # sensors, actions, network settings, squash
    "continuous": ([VECTOR], ActionSpec(2), {"normalize": True}, "clip"),
    "tanh": ([VECTOR], ActionSpec(3), {}, "tanh"),
    "discrete": ([VECTOR, SensorSpec("empty", (0,))], ActionSpec(0, (4, 4)), {}, "clip"),
    "hybrid": ([VECTOR, VECTOR], HYBRID, {"normalize": True, "num_layers": 0}, "tanh"),
    "memory": ([VECTOR], HYBRID, MEMORY, "clip"),
    "goal": ([VECTOR, GOAL], HYBRID, {}, "clip"),
    "goal in one layer": ([GOAL], HYBRID, {"num_layers": 1}, "clip"),
    "entities alone": ([ENTITIES], HYBRID, {}, "clip"),
    "float grid": ([SensorSpec("grid", (2, 5, 6))], HYBRID, {"vis_encode_type": "match3"}, "clip"),
    **{
        kind: ([CAMERA, VECTOR], HYBRID, {"vis_encode_type": kind}, "clip")
        for kind in ("simple", "nature_cnn", "resnet", "match3", "fully_connected")
    },
    "everything": (
        [ENTITIES, CAMERA, GOAL, VECTOR, SensorSpec("more", (2, 6))],
        HYBRID,
        {"normalize": True, **MEMORY},
        "tanh",
    ),
}


def make_policy(kind, **changes):
    """Every weight is disturbed, and the normalizer has seen data, so that none can be ignored."""
    sensors, actions, network, squash = KINDS[kind]
    torch.manual_seed(0)
    settings = NetworkSettings.model_validate({"hidden_units": 16, **network, **changes})
    policy = Policy(BehaviorSpec("Kind", tuple(sensors), actions), settings, squash)
    disturb(policy)
    return policy


def disturb(policy):
    with torch.no_grad():
        for parameter in policy.parameters():
            parameter += torch.randn_like(parameter) * 0.5 / parameter[0].numel() ** 0.5
    policy.normalizer.update([torch.from_numpy(x) for x in observations(policy.spec, 20, seed=9)])


def observations(spec, rows, seed=0):
    rng, result = np.random.default_rng(seed), []
    for sensor in spec.sensors:
        if sensor.dtype == "uint8":
            result.append(rng.integers(256, size=(rows, *sensor.shape), dtype=np.uint8))
            continue
        values = rng.normal(1, 2, (rows, *sensor.shape)).astype(np.float32)
        if len(sensor.shape) == 2:
            values *= rng.random((rows, sensor.shape[0], 1)) < 0.6
        result.append(values)
    return result


def masks(spec, rows, seed=0):
    """About half of each branch is allowed, and always its last action."""
    branches = spec.actions.branches
    allowed = np.random.default_rng(seed).random((rows, sum(branches))) < 0.5
    allowed[:, np.cumsum(branches, dtype=int) - 1] = True
    return allowed
