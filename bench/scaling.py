"""Does throughput grow with the number of engines, when the games are what takes the time?"""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import compress
from operator import not_
from statistics import fmean
from typing import Any

import psutil

from bench.at_once import answering_at_once
from bench.trial import PLAYFLEET, Figures, Trial, standin_config, trial

STEP_MS, ENGINES, RUNS = 20, 16, 3
# ML-Agents' defaults, whose updates are light enough to leave the cores to the games.
CONFIG: dict[str, Any] = {"behaviors": {"3DBall": {"max_steps": 10**9}}}


def measure() -> None:
    one, many = (_rate(answering_at_once(), CONFIG, count, STEP_MS) for count in (1, ENGINES))
    print(f"Answered at once: {_scaled(one, many)}")
    for _ in range(RUNS):
        one = _rate(PLAYFLEET, CONFIG, 1, STEP_MS)
        (many, uneven), (others, beside) = _with_and_without_a_slow_one()
        print(
            f"{_scaled(one, many)}; with one slow {uneven:,.0f}, {1 - uneven / many:.1%} less; "
            f"the others play {beside / others:.1%} as much"
        )
    print(f"That engine's own loss is {0.9 / ENGINES:.1%}")


def with_5_ms(trainer: Sequence[str], seed: int) -> Figures:
    config = standin_config("ball_ppo", max_steps=10**9)
    return {"exchanges/s": _rate(trainer, config, 2, 5, seed)}


def _scaled(one: float, many: float) -> str:
    return f"{one:,.1f} exchanges/s, and {many:,.0f} from {ENGINES} ({many / one / ENGINES:.1%})"


def _rate(trainer: Sequence[str], config: Any, engines: int, step_ms: int, seed: int = 1) -> float:
    with _playing(trainer, config, engines, step_ms, seed) as run:
        return sum(_exchanges_a_second(run, 12).values())


def _with_and_without_a_slow_one() -> list[tuple[float, float]]:
    """For all engines, and for the others alone.

    In turns within one run, since a machine's speed can drift by more than the difference.
    """
    with _playing(PLAYFLEET, CONFIG, ENGINES, STEP_MS, seed=1) as run:
        player = psutil.Process(run.ledgers()[0]["pid"])
        hinder = partial(_hinder, player)
        turns = (False, True, True, False) * 2  # so that a steady drift cancels
        rates = [_exchanges_a_second(run, 4, hinder if slow else time.sleep) for slow in turns]
    every = [sum(turn.values()) for turn in rates]
    others = [sum(turn.values()) - turn[player.pid] for turn in rates]
    return [
        (fmean(compress(each, map(not_, turns))), fmean(compress(each, turns)))
        for each in (every, others)
    ]


def _hinder(player: psutil.Process, seconds: float) -> None:
    """Makes it ten times slower. Its sleep ends while it is held, so each release is one turn."""
    end = time.monotonic() + seconds
    while time.monotonic() < end:
        player.suspend()
        time.sleep(9.5 * STEP_MS / 1000)
        player.resume()
        time.sleep(0.5 * STEP_MS / 1000)


@contextmanager
def _playing(
    trainer: Sequence[str], config: Any, engines: int, step_ms: int, seed: int
) -> Iterator[Trial]:
    with trial() as run:
        flags = [f"--seed={seed}", f"--num-envs={engines}"]
        run.start(trainer, config, flags, ["--step-ms", step_ms])
        while sum(ledger["exchanges"] > 20 for ledger in run.ledgers()) < engines:
            if not run.running(1):
                run.finish()
        yield run
        run.interrupt()


def _exchanges_a_second(
    run: Trial, seconds: float, wait: Callable[[float], None] = time.sleep
) -> dict[int, float]:
    """Each player's, by its ledger, once the pace has settled.

    Steps would flatter a larger fleet: it learns sooner, and longer episodes take fewer exchanges.
    """

    def reading(after: float) -> dict[int, tuple[int, float]]:
        wait(after)
        return {each["pid"]: (each["exchanges"], each["written_at"]) for each in run.ledgers()}

    first, last = reading(2.5), reading(seconds)
    return {p: (last[p][0] - first[p][0]) / (last[p][1] - first[p][1]) for p in first}
