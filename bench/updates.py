"""The learner alone, with no Ray and no game: `python -m bench.updates [DEVICE]`."""

import sys
import time
from dataclasses import replace
from statistics import median
from typing import Any, NamedTuple
from unittest import mock

import numpy as np
import torch

from playfleet.core.fragment import End, Fragment
from playfleet.core.specs import ActionSpec, BehaviorSpec, SensorSpec
from playfleet.learning.backend import capture
from playfleet.learning.learner import Learner
from playfleet.settings.schema import RunSettings


class Work(NamedTuple):
    trainer: str
    batch: int
    units: int
    observations: int = 8
    steps: int = 2560  # in one update
    agents: int = 16
    camera: bool = False  # of 84 by 84 pixels, beside the vector


WORKS = {
    "PPO, small": Work("ppo", 64, 128),
    "PPO, large": Work("ppo", 2048, 256, 153, 20480),
    "PPO, camera": Work("ppo", 64, 256, steps=1024, camera=True),
    "SAC, small": Work("sac", 64, 64, steps=640),
    "SAC, large": Work("sac", 1024, 256, 153, 640),
    "SAC, camera": Work("sac", 64, 256, steps=320, camera=True),
}
RUNS = 3
CAMERA = SensorSpec("", (3, 84, 84), "uint8")


def measure(device: str = "cpu") -> None:
    torch.set_num_threads(1)
    for name, work in WORKS.items():
        if device != "cpu" or not work.camera:
            recorded, eager = zip(*(_both(work, device) for _ in range(RUNS)), strict=True)
            ratios = np.divide(eager, recorded)
            print(
                f"{name}: {median(recorded) * 1e3:.1f} ms, eager {median(eager) * 1e3:.0f}: "
                f"{median(ratios):.1f}x ({min(ratios):.1f} to {max(ratios):.1f})"
            )
    small = WORKS["PPO, small"]
    base = _seconds(small, device)
    for name in ("agents", "observations", "steps"):
        tenfold = _seconds(small._replace(**{name: 10 * getattr(small, name)}), device)
        print(f"At ten times the {name}, an update takes {tenfold / base:.2f} times as long")


def _both(work: Work, device: str) -> tuple[float, float]:
    recorded = _seconds(work, device)
    with mock.patch.object(capture, "MAX_RECORDING_BYTES", {}):
        return recorded, _seconds(work, device)


def _seconds(work: Work, device: str) -> float:
    tuning = {"batch_size": work.batch, "buffer_size": work.steps}
    if work.trainer == "sac":
        tuning |= {"buffer_size": 100_000, "steps_per_update": 10}
    behavior = {
        "trainer_type": work.trainer,
        "hyperparameters": tuning,
        "network_settings": {"hidden_units": work.units, "normalize": True},
    }
    settings = {"default_settings": behavior, "env_settings": {"seed": 1}}
    learner = Learner(RunSettings.model_validate(settings), device, lambda: None)
    sensors = (SensorSpec("", (work.observations,)), *[CAMERA] * work.camera)
    learner.add(BehaviorSpec("A", sensors, ActionSpec(2)), None, {})
    times, fragment = [], _fragment(work)
    for update in range(5):
        learner.accept("A", replace(fragment, streams=fragment.streams + update * work.agents))
        started = time.perf_counter()
        updated = learner.update("A")  # reading its metrics waits for the device
        times.append(time.perf_counter() - started)
        if updated.rejected or updated.notices:
            print(updated.rejected or updated.notices)
    return median(times[2:])


def _fragment(work: Work) -> Fragment:
    rng, steps, each = np.random.default_rng(0), work.steps, work.steps // work.agents
    rows, zeros = np.arange(steps), np.zeros(steps, np.int64)
    sample = rng.standard_normal((steps, 2), np.float32)

    def observe(count: int) -> list[Any]:
        pictures = [rng.integers(0, 256, (count, *CAMERA.shape), np.uint8)] if work.camera else []
        return [rng.standard_normal((count, work.observations), np.float32), *pictures]

    return Fragment(
        observations=observe(steps),
        bootstrap_observations=observe(work.agents),
        continuous=sample,
        discrete=np.zeros((steps, 0), np.int64),
        log_probs=-0.5 * sample**2 - np.float32(0.919),
        action_mask=np.ones((steps, 0), bool),
        bootstrap_action_mask=np.ones((work.agents, 0), bool),
        memory=np.zeros((steps, 0), np.float32),
        rewards=rng.random(steps, np.float32),
        group_rewards=np.zeros(steps, np.float32),
        ends=np.where(rows % each == each - 1, End.OPEN, End.NONE).astype(np.uint8),
        streams=rows // each,
        timesteps=rows % each,
        exchanges=rows % each,
        teams=zeros,
        groups=zeros,
        versions=zeros,
    )


if __name__ == "__main__":
    measure(*sys.argv[1:])
