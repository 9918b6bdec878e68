"""Gymnasium games: playfleet, and Stable-Baselines3."""

import math
from collections.abc import Sequence
from pathlib import Path
from statistics import fmean
from typing import Any

import yaml

from bench.trial import PLAYFLEET, Figures, Trial, speed_of, trial

EXAMPLES = Path(__file__).parents[1] / "examples" / "gym"
GAMES = Path(__file__).with_name("gym_games.py")


def example(name: str, **behavior_keys: Any) -> dict[str, Any]:
    config: dict[str, Any] = yaml.safe_load((EXAMPLES / f"{name}.yaml").read_bytes())
    (behavior,) = config["behaviors"].values()
    for key, value in behavior_keys.items():
        behavior[key] = behavior[key] | value if isinstance(value, dict) else value
    return config


def cartpole_speed(trainer: Sequence[str], seed: int) -> Figures:
    tuning = {"batch_size": 256, "buffer_size": 2048, "num_epoch": 4}
    tuning |= {"learning_rate": 1e-3, "epsilon": 0.2}
    plain = {"extrinsic": {"gamma": 0.99}}
    config = example("cartpole", max_steps=204_800, hyperparameters=tuning, reward_signals=plain)
    del config["fleet_settings"]  # for the usual lag
    return _speed("CartPole-v1", config, trainer, seed, window=100)


def pendulum_speed(trainer: Sequence[str], seed: int) -> Figures:
    """With Stable-Baselines3's default networks."""
    config = example("pendulum", max_steps=4000, network_settings={"hidden_units": 256})
    return _speed("Pendulum-v1", config, trainer, seed, window=5)


def cartpole_to_475(trainer: Sequence[str], seed: int) -> Figures:
    return _steps_to(475, 100, "CartPole-v1", example("cartpole"), trainer, seed)


def pendulum_to_minus_200(trainer: Sequence[str], seed: int) -> Figures:
    return _steps_to(-200, 10, "Pendulum-v1", example("pendulum"), trainer, seed)


def doom(trainer: Sequence[str], seed: int) -> Figures:
    with trial() as run:
        _start(run, "VizdoomBasic-v1", example("doom"), trainer, seed, factory="doom")
        figures, (ledger,) = speed_of(run, 100), run.ledgers()
    return figures | {"return of the first 100": fmean(ledger["returns"][:100])}


def _speed(name: str, config: Any, trainer: Sequence[str], seed: int, window: int) -> Figures:
    with trial() as run:
        _start(run, name, config, trainer, seed)
        return speed_of(run, window)


def _steps_to(
    good: float, window: int, name: str, config: Any, trainer: Sequence[str], seed: int
) -> Figures:
    """Until the mean of the last `window` episodes is good. The peer has its tuned settings."""
    with trial() as run:
        _start(run, name, config, trainer if trainer == PLAYFLEET else [*trainer, "--tuned"], seed)
        running = True
        while running:
            running = run.running(1)
            for ledger in run.ledgers():
                for end in range(window, len(ledger["returns"]) + 1):
                    if fmean(ledger["returns"][end - window : end]) >= good:
                        run.interrupt()
                        return {"steps": ledger["ended_at"][end - 1]}
        run.finish()
    return {"steps": math.inf}


def _start(
    run: Trial,
    name: str,
    config: Any,
    trainer: Sequence[str],
    seed: int,
    factory: str = "as_playfleet_makes_it",
) -> None:
    copies = config["env_settings"]["num_areas"]
    game = [f"name={name}", f"ledger={run.folder / 'ledgers'}", f"copies={copies}"]
    config.setdefault("fleet_settings", {})["in_process"] = factory != "doom"  # as for the bare id
    run.launch(trainer, config, [f"--seed={seed}", f"--env={GAMES}:{factory}", "--env-args", *game])
