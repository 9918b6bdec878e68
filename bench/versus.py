"""playfleet and mlagents-learn in turns, on the same cores, game and config."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from statistics import fmean, median
from typing import Any

from bench import peers
from bench.trial import PLAYFLEET, standin_config, trial

GOOD_RETURN = 95

Figures = dict[str, float]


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
    """Steps/s are the players' actions over the time from their first exchange to their last."""
    with trial() as run:
        run.start(trainer, work.config, [f"--seed={seed}", f"--num-envs={work.engines}"], work.game)
        seconds, ledgers, tallies = run.finish(), run.ledgers(), run.tallies()
    first = min(ledger["first_exchange_at"] for ledger in ledgers)
    last = max(ledger["last_exchange_at"] for ledger in ledgers)
    return {
        "steps/s": sum(tally["actions"] for tally in tallies) / (last - first),
        "launch to exit, s": seconds,
        "return": fmean(tally["mean_return_last_100"] for tally in tallies),
    }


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


CONTESTS: dict[str, Callable[[Sequence[str], int], Figures]] = {
    "ppo": partial(speed, Work(standin_config("ball_ppo", max_steps=120_000), 2)),
    "ppo-large": partial(speed, _large()),
    "sac": partial(speed, Work(standin_config("ball_sac", max_steps=48_000), 2)),
    "ppo-to-95": partial(learning, Work(standin_config("ball_ppo"), 1)),
    "sac-to-95": partial(learning, Work(standin_config("ball_sac"), 1)),
}


def compare(contest: str, runs: int, alone: bool) -> None:
    trainers = {"playfleet": PLAYFLEET} | ({} if alone else {"mlagents-learn": peers.mlagents()})
    results: dict[str, list[Figures]] = {name: [] for name in trainers}
    for seed in range(1, runs + 1):
        for name, trainer in trainers.items():
            results[name].append(figures := CONTESTS[contest](trainer, seed))
            shown = ", ".join(f"{key} {value:,.1f}" for key, value in figures.items())
            print(f"{contest}, seed {seed}, {name}: {shown}", flush=True)
    for key in results["playfleet"][0]:
        columns = {name: [each[key] for each in figures] for name, figures in results.items()}
        if not alone:
            columns["ratio"] = [a / b for a, b in zip(*columns.values(), strict=True)]
        print(f"{contest}, {key}:", "; ".join(f"{n} {_spread(v)}" for n, v in columns.items()))


def _spread(values: list[float]) -> str:
    return f"{median(values):,.2f} ({min(values):,.2f} to {max(values):,.2f})"
