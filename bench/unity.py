"""The stand-in Unity player: playfleet, and mlagents-learn."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from bench.trial import Figures, speed_of, standin_config, trial
from tests.engines.support import agent
from tests.engines.test_demonstrations import recording

GOOD_RETURN = 95


@dataclass(frozen=True)
class Work:
    config: dict[str, Any]
    engines: int
    game: Sequence[object] = ()
    files: dict[str, bytes] = field(default_factory=dict)  # beside the config


def _changed(name: str, max_steps: int, **blocks: dict[str, Any]) -> dict[str, Any]:
    """One of the stand-in's configs, with these keys set in its blocks."""
    config = standin_config(name, max_steps=max_steps)
    for behavior in config["behaviors"].values():
        for block, keys in blocks.items():
            behavior[block] |= keys
    return config


def _large() -> Work:
    tuning, network = {"batch_size": 2048, "buffer_size": 20480}, {"hidden_units": 256}
    config = _changed("ball_ppo", 204_800, hyperparameters=tuning, network_settings=network)
    return Work(config, 2, ("--agents", 128, "--obs-size", 153))


def _camera(side: int, steps: int) -> Work:
    config = _changed("grid", steps, hyperparameters={"batch_size": 256, "buffer_size": 2048})
    return Work(config, 2, ("--game", "grid", "--camera", "--camera-side", side))


def _lstm() -> Work:
    memory = {"memory_size": 128, "sequence_length": 32}
    return Work(_changed("ball_ppo", 60_000, network_settings={"memory": memory}), 2)


def _attention() -> Work:
    behavior = _changed("grid", 30_720)["behaviors"]["Grid"]
    return Work({"behaviors": {"Pick": behavior}}, 2, ("--game", "pick"))


def _gail() -> Work:
    """The recording is of noise: it costs as much as an expert's, and weighs little."""
    rng = np.random.default_rng(0)
    records = [
        (agent(0, rng.normal(size=8), done=step % 100 == 99), rng.uniform(-1, 1, 2).tolist())
        for step in range(2000)
    ]
    signals = {"gail": {"strength": 0.01, "gamma": 0.99, "demo_path": "ball.demo"}}
    demonstration = recording(records, actions={"continuous": 2})
    config = _changed("ball_ppo", 60_000, reward_signals=signals)
    return Work(config, 2, files={"ball.demo": demonstration})


def _sac_curiosity() -> Work:
    signals = {"curiosity": {"strength": 0.02, "gamma": 0.99}}
    return Work(_changed("ball_sac", 24_000, reward_signals=signals), 2)


def speed(work: Work, trainer: Sequence[str], seed: int) -> Figures:
    with trial() as run:
        for name, content in work.files.items():
            (run.folder / name).write_bytes(content)
        run.start(trainer, work.config, [f"--seed={seed}", f"--num-envs={work.engines}"], work.game)
        return speed_of(run)


def learning(work: Work, trainer: Sequence[str], seed: int) -> Figures:
    """Until the player's mean over its last 100 episodes is good. It writes that once a second."""
    with trial() as run:
        run.start(trainer, work.config, [f"--seed={seed}"])
        while run.running():
            for ledger in run.ledgers():
                (tally,) = ledger["behaviors"].values()
                if (tally["mean_return_last_100"] or 0) >= GOOD_RETURN:
                    run.interrupt()
                    seconds = ledger["written_at"] - run.started_at
                    return {"steps": tally["actions"], "launch to there, s": seconds}
    return {"steps": float("inf"), "launch to there, s": float("inf")}


ppo = partial(speed, Work(standin_config("ball_ppo", max_steps=120_000), 2))
ppo_large = partial(speed, _large())
camera = partial(speed, _camera(20, 40_960))
camera_84 = partial(speed, _camera(84, 10_240))
lstm = partial(speed, _lstm())
attention = partial(speed, _attention())
gail = partial(speed, _gail())
sac_curiosity = partial(speed, _sac_curiosity())
sac = partial(speed, Work(standin_config("ball_sac", max_steps=48_000), 2))
ppo_to_95 = partial(learning, Work(standin_config("ball_ppo"), 1))
sac_to_95 = partial(learning, Work(standin_config("ball_sac"), 1))
