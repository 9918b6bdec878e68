"""What each measure is worth: the same training in one process, with that measure taken out."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any
from unittest.mock import patch

from bench.learning.tasks import Task

_PPO, _SAC = "playfleet.learning.algorithms.ppo", "playfleet.learning.algorithms.sac"

# By name: what to replace in the code, where a key has dots, and otherwise in the hyperparameters.
VARIANTS: dict[str, dict[str, Any]] = {
    "whole": {},
    "no-reward-scale": {"playfleet.policy.models.Model.normalized_critics": False},
    "no-layer-norm": {"playfleet.policy.layers.CriticNorm.forward": lambda _self, x: x},
    "no-exploration": {
        "playfleet.policy.network.INITIAL_DEVIATION": 1 / 3,
        f"{_PPO}.GAUSSIAN_RATE": 1,
    },
    "no-kl-penalty": {f"{_PPO}.KL_WEIGHT": 0},
    "no-pace": {"playfleet.learning.reward_statistics.Regret.pace": lambda _self: 1.0},
    "one-buffer": {"buffers_per_update": 1, "num_epoch": 24},
    "target-networks": {"target_networks": True},
    "no-weight-projection": {"playfleet.policy.twin_q.TwinQ.project_weights": lambda _self: None},
    "one-step-targets": {f"{_SAC}.N_STEPS": 1, f"{_SAC}.CROSSQ_N_STEPS": 1},
}


def measure(task: Task, variant: str, seed: int) -> dict[str, Any]:
    import torch

    from bench.learning import one_process

    torch.set_num_threads(1)
    behavior = task.behavior()
    with _applied(VARIANTS[variant], behavior["hyperparameters"]):
        return one_process.train(task, seed, behavior).figures(task)


@contextmanager
def _applied(changes: dict[str, Any], hyperparameters: dict[str, Any]) -> Iterator[None]:
    with ExitStack() as patches:
        for key, value in changes.items():
            if "." in key:
                patches.enter_context(patch(key, value))
            else:
                hyperparameters[key] = value
        yield
