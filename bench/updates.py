"""The learner alone, with no Ray and no game: `python -m bench.updates [DEVICE [WORK...]]`."""

import re
import sys
import time
from argparse import Namespace
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import count, islice
from statistics import median
from timeit import repeat
from typing import Any, NamedTuple
from unittest import mock

import numpy as np
import torch
import yaml

from bench.trial import ROOT
from playfleet.core.fragment import Batch, Demonstration, End, Fragment
from playfleet.core.specs import ActionSpec, BehaviorSpec, SensorSpec
from playfleet.engines.unreal.behavior import behavior_of
from playfleet.engines.unreal.config import read_config
from playfleet.learning.backend import capture
from playfleet.learning.learner import Learner
from playfleet.policy import torch_compat
from playfleet.settings.schema import RunSettings
from tests.unreal.standin.world import World

UNREAL_MEMORY = 64


class Work(NamedTuple):
    behavior: dict[str, Any]
    sensors: tuple[SensorSpec, ...] = (SensorSpec("", (8,)),)
    steps: int = 2560  # in one update
    agents: int = 16
    actions: ActionSpec = ActionSpec(2)
    spec: BehaviorSpec | None = None  # of a game that brings its own networks


def _behavior(trainer: str, batch: int, units: int, **others: Any) -> dict[str, Any]:
    tuning = {"batch_size": batch, "buffer_size": 100_000}
    tuning |= {"steps_per_update": 10} if trainer == "sac" else {}
    network = {"hidden_units": units, "normalize": True, **others.pop("network", {})}
    return {
        "trainer_type": trainer,
        "hyperparameters": tuning,
        "network_settings": network,
        **others,
    }


def _with(signal: str, **keys: Any) -> dict[str, Any]:
    return {"reward_signals": {"extrinsic": {}, signal: {"strength": 0.02, **keys}}}


def _shipped_sac() -> dict[str, Any]:
    behavior = yaml.safe_load((ROOT / "configs" / "sac.yaml").read_bytes())["default_settings"]
    behavior["hyperparameters"] |= {"steps_per_update": 1, "buffer_init_steps": 0}
    return behavior


def _vector(size: int) -> tuple[SensorSpec, ...]:
    return (SensorSpec("", (size,)),)


def _camera(side: int) -> tuple[SensorSpec, ...]:
    return *_vector(8), SensorSpec("", (3, side, side), "uint8")


def _lstm(length: int) -> dict[str, Any]:
    return _behavior(
        "ppo", 320, 128, network={"memory": {"sequence_length": length, "memory_size": 128}}
    )


def _unreal() -> Work:
    """The engine's default networks, and its default batches: 32 of 1,024 in windows of 16."""
    options = {"version": "5.7", "batch": 10_000, "episodes": 1000, "hidden": 128}
    options |= {
        "memory": UNREAL_MEMORY,
        "iterations": 32,
        "learning_rate": 1e-4,
        "imitation": False,
    }
    world = World(Namespace(**options), seed=0)
    data, trainer = world.config()
    trainer["PPOSettings"]["PolicyWindow"] = 16
    config = read_config(data | {"TrainerSettings": trainer})
    spec = behavior_of(config, [network.save() for network in world.networks], RunSettings())
    return Work({}, spec.sensors, 10_000, 50, spec.actions, replace(spec, name="A"))


RUNS = 3
DEMO = "recorded"
WORKS = {
    "PPO, small": Work(_behavior("ppo", 64, 128)),
    "PPO, large": Work(_behavior("ppo", 2048, 256), _vector(153), 20480),
    "PPO, camera": Work(_behavior("ppo", 64, 256), _camera(84), 1024),
    "PPO, LSTM": Work(_lstm(32)),
    "PPO, attention": Work(_behavior("ppo", 64, 128), (SensorSpec("", (4, 5)),), 1024),
    "PPO, GAIL": Work(_behavior("ppo", 64, 128, **_with("gail", demo_path=DEMO))),
    "PPO, RND": Work(_behavior("ppo", 64, 128, **_with("rnd"))),
    "PPO, cloning": Work(_behavior("ppo", 64, 128, behavioral_cloning={"demo_path": DEMO})),
    "Unreal": _unreal(),
    "POCA": Work(_behavior("poca", 64, 64), steps=1024),
    "SAC, small": Work(_behavior("sac", 64, 64), steps=640),
    "SAC, curiosity": Work(_behavior("sac", 64, 64, **_with("curiosity")), steps=640),
    "SAC, large": Work(_behavior("sac", 1024, 256), _vector(153), 640),
    "SAC, camera": Work(_behavior("sac", 64, 256), _camera(84), 320),
    "sac.yaml": Work(_shipped_sac(), _vector(17), 128, actions=ActionSpec(6)),
}


def measure(device: str = "cpu", *names: str) -> None:
    torch.set_num_threads(1)
    for name in names or WORKS:
        work = WORKS[name]
        recorded, eager = zip(*(_both(work, device) for _ in range(RUNS)), strict=True)
        ratios = np.divide(eager, recorded)
        line = (
            f"{name}: {median(recorded) * 1e3:.1f} ms, eager {median(eager) * 1e3:.0f}: "
            f"{median(ratios):.1f}x ({min(ratios):.1f} to {max(ratios):.1f})"
        )
        if device == "cpu":
            line += f"; {median(recorded) / _bare_products(work):.2f} times its bare products"
        print(line, flush=True)


def growth(device: str = "cpu") -> None:
    torch.set_num_threads(1)
    small, camera = WORKS["PPO, small"], WORKS["PPO, camera"]
    for name, (base, tenfold) in {
        "agents": (small, small._replace(agents=160)),
        "observations": (small, small._replace(sensors=_vector(80))),
        "steps": (small, small._replace(steps=25_600)),
        "pixels": (camera._replace(sensors=_camera(38)), camera._replace(sensors=_camera(120))),
        "sequence length": (Work(_lstm(16)), Work(_lstm(160))),
    }.items():
        ratio = _seconds(tenfold, device) / _seconds(base, device)
        print(f"At ten times the {name}, an update takes {ratio:.2f} times as long")


def _both(work: Work, device: str) -> tuple[float, float]:
    recorded = _seconds(work, device)
    with mock.patch.object(capture, "MAX_RECORDING_BYTES", {}):
        return recorded, _seconds(work, device)


def _seconds(work: Work, device: str) -> float:
    return median(list(islice(updates_of(work, device), 2, 5)))


def _bare_products(work: Work) -> float:
    """Time only the matrix products, convolutions and LSTM kernels of one update."""
    counts: Counter[object] = Counter()
    examples = {}

    def note(operator: Any, args: Any, kwargs: Any) -> Any:
        if re.search("mm$|convolution|rnn", torch_compat.operator_name(operator)):
            kind = operator, *(getattr(each, "shape", None) for each in args)
            counts[kind] += 1
            examples[kind] = partial(operator, *args, **kwargs)
        return operator(*args, **kwargs)

    with mock.patch.object(capture, "MAX_RECORDING_BYTES", {}):
        updates = updates_of(work, "cpu")
        next(updates)
        with torch_compat.intercept_operators(note):
            next(updates)
    with torch.no_grad():
        return sum(n * min(repeat(examples[kind], number=3)) / 3 for kind, n in counts.items())


def updates_of(work: Work, device: str) -> Iterator[float]:
    """Update for ever, and yield the seconds that each took."""
    settings = {"default_settings": work.behavior, "env_settings": {"seed": 1}}
    learner = Learner(RunSettings.model_validate(settings), device, lambda: None)
    spec = work.spec or BehaviorSpec("A", work.sensors, work.actions)
    fragment = _fragment(work)
    learner.add(spec, None, defaultdict(lambda: [Demonstration(DEMO, spec, fragment)]))
    for update in count():
        steps = replace(fragment, streams=fragment.streams + update * work.agents)
        played = Batch(steps, learner.weights("A").graph) if work.spec else steps
        started = time.perf_counter()
        learner.accept("A", played)
        updated = learner.update("A")  # reading its metrics waits for the device
        seconds = time.perf_counter() - started
        if updated.rejected or updated.notices:
            print(updated.rejected or updated.notices)
        yield seconds


def _fragment(work: Work) -> Fragment:
    rng, steps, each = np.random.default_rng(0), work.steps, work.steps // work.agents
    rows, zeros = np.arange(steps), np.zeros(steps, np.int64)
    sample = rng.standard_normal((steps, work.actions.continuous), np.float32)
    lstm = work.behavior.get("network_settings", {}).get("memory", {})
    memory = UNREAL_MEMORY if work.spec else lstm.get("memory_size", 0)

    def observe(rows: int) -> list[Any]:
        return [
            rng.integers(0, 256, (rows, *sensor.shape), np.uint8)
            if sensor.dtype == "uint8"
            else rng.standard_normal((rows, *sensor.shape), np.float32)
            for sensor in work.sensors
        ]

    return Fragment(
        observations=observe(steps),
        bootstrap_observations=observe(work.agents),
        continuous=sample,
        discrete=np.zeros((steps, 0), np.int64),
        log_probs=-0.5 * sample**2 - np.float32(0.919),
        action_mask=np.ones((steps, 0), bool),
        bootstrap_action_mask=np.ones((work.agents, 0), bool),
        memory=np.zeros((steps, memory), np.float32),
        rewards=rng.random(steps, np.float32),
        group_rewards=np.zeros(steps, np.float32),
        ends=np.where(rows % each == each - 1, End.OPEN, End.NONE).astype(np.uint8),
        streams=rows // each,
        timesteps=rows % each,
        exchanges=rows % each,
        teams=zeros,
        groups=1 + rows // each // 2,
        versions=zeros,
    )


if __name__ == "__main__":
    measure(*sys.argv[1:])
