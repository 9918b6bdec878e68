"""playfleet and a peer in turns, on the same cores, game and config."""

from collections.abc import Callable, Sequence
from statistics import median
from typing import NamedTuple

from bench import at_once, godot, gym_runs, peers, scaling, unity
from bench.trial import PLAYFLEET, Figures


class Contest(NamedTuple):
    measure: Callable[[Sequence[str], int], Figures]  # of a trainer's command and a seed
    peer: Callable[[], list[str]] | None


CONTESTS = {
    "ppo": Contest(unity.ppo, peers.mlagents),
    "ppo-large": Contest(unity.ppo_large, peers.mlagents),
    "sac": Contest(unity.sac, peers.mlagents),
    "camera": Contest(unity.camera, peers.mlagents),
    "camera-84": Contest(unity.camera_84, peers.mlagents),
    "lstm": Contest(unity.lstm, peers.mlagents),
    "attention": Contest(unity.attention, peers.mlagents),
    "gail": Contest(unity.gail, peers.mlagents),
    "sac-curiosity": Contest(unity.sac_curiosity, peers.mlagents),
    "ppo-to-95": Contest(unity.ppo_to_95, peers.mlagents),
    "sac-to-95": Contest(unity.sac_to_95, peers.mlagents),
    "cartpole": Contest(gym_runs.cartpole_speed, peers.stable_baselines),
    "cartpole-rllib": Contest(gym_runs.cartpole_speed, peers.rllib),
    "pendulum": Contest(gym_runs.pendulum_speed, peers.stable_baselines),
    "godot": Contest(godot.speed, peers.stable_baselines),
    "5ms": Contest(scaling.with_5_ms, at_once.answering_at_once),
    "cartpole-to-475": Contest(gym_runs.cartpole_to_475, peers.stable_baselines),
    "pendulum-to-200": Contest(gym_runs.pendulum_to_minus_200, peers.stable_baselines),
    "doom": Contest(gym_runs.doom, None),
}


def compare(name: str, runs: int, alone: bool) -> None:
    measure, peer = CONTESTS[name]
    trainers = {"playfleet": PLAYFLEET} | ({peer.__name__: peer()} if peer and not alone else {})
    results: dict[str, list[Figures]] = {who: [] for who in trainers}
    for seed in range(1, runs + 1):
        for who, trainer in trainers.items():
            results[who].append(figures := measure(trainer, seed))
            shown = ", ".join(f"{key} {value:,.2f}" for key, value in figures.items())
            print(f"{name}, seed {seed}, {who}: {shown}", flush=True)
    for key in results["playfleet"][0]:
        columns = {who: [each[key] for each in figures] for who, figures in results.items()}
        if len(columns) == 2:
            columns["ratio"] = [a / b for a, b in zip(*columns.values(), strict=True)]
        print(f"{name}, {key}:", "; ".join(f"{n} {_spread(v)}" for n, v in columns.items()))


def _spread(values: list[float]) -> str:
    return f"{median(values):,.2f} ({min(values):,.2f} to {max(values):,.2f})"
