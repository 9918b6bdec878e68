"""The stand-in Unity player: playfleet, and mlagents-learn."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from bench.trial import Figures, speed_of, standin_config, trial

GOOD_RETURN = 95


@dataclass(frozen=True)
class Work:
    config: dict[str, Any]
    engines: int
    game: Sequence[object] = ()


def _large() -> Work:
    config = standin_config("ball_ppo", max_steps=204_800)
    behavior = config["behaviors"]["3DBall"]
    behavior["hyperparameters"] |= {"batch_size": 2048, "buffer_size": 20480}
    behavior["network_settings"]["hidden_units"] = 256
    return Work(config, 2, ("--agents", 128, "--obs-size", 153))


def speed(work: Work, trainer: Sequence[str], seed: int) -> Figures:
    with trial() as run:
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
sac = partial(speed, Work(standin_config("ball_sac", max_steps=48_000), 2))
ppo_to_95 = partial(learning, Work(standin_config("ball_ppo"), 1))
sac_to_95 = partial(learning, Work(standin_config("ball_sac"), 1))
