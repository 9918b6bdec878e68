"""Does throughput grow with the number of engines, when the games are what takes the time?"""

import shlex
from collections.abc import Sequence
from typing import Any

from bench.trial import PLAYFLEET, STANDIN, trial

STEP_MS, ENGINES = 20, 16
# ML-Agents' defaults, whose updates are light enough to leave the cores to the games.
CONFIG: dict[str, Any] = {"behaviors": {"3DBall": {"max_steps": 10**9}}}
_PLAYER = """#!/bin/sh
rm slow 2>/dev/null && exec {player} "$@" --step-ms {slow_ms}
exec {player} "$@"
"""


def measure() -> None:
    one, half, many = (rate(PLAYFLEET, CONFIG, n, STEP_MS) for n in (1, ENGINES // 2, ENGINES))
    uneven = rate(PLAYFLEET, CONFIG, ENGINES, STEP_MS, one_slow=True)
    print(f"1 engine: {one:,.1f} exchanges/s")
    print(f"{ENGINES // 2} engines: {half:,.0f} exchanges/s, {half / one / (ENGINES // 2):.1%}")
    print(
        f"{ENGINES} engines: {many:,.0f} exchanges/s, {many / one / ENGINES:.1%} of {ENGINES} times"
    )
    share = 0.9 / ENGINES
    print(
        f"with one ten times slower: {uneven:,.0f} exchanges/s, {1 - uneven / many:.1%} less "
        f"(that engine's own loss is {share:.1%})"
    )


def rate(
    trainer: Sequence[str],
    config: dict[str, Any],
    engines: int,
    step_ms: int,
    seed: int = 1,
    seconds: float = 20,
    one_slow: bool = False,
) -> float:
    """Exchanges a second, by the players' ledgers, once every engine has begun to play.

    Steps would flatter a larger fleet: it learns sooner, and longer episodes take fewer exchanges.
    """
    with trial() as run:
        player = run.folder / "player.x86_64"
        real = shlex.quote(str(STANDIN / player.name))
        player.write_text(_PLAYER.format(player=real, slow_ms=10 * step_ms))
        player.chmod(0o755)
        if one_slow:
            (run.folder / "slow").touch()
        flags = [f"--seed={seed}", f"--num-envs={engines}"]
        run.start(trainer, config, flags, ["--step-ms", step_ms], player)
        while sum(ledger["exchanges"] > 20 for ledger in run.ledgers()) < engines:
            if not run.running(1):
                run.finish()
        run.running(3)
        before = {ledger["pid"]: _reading(ledger) for ledger in run.ledgers()}
        run.running(seconds)
        after = {ledger["pid"]: _reading(ledger) for ledger in run.ledgers()}
        run.interrupt()
    return sum((after[p][0] - before[p][0]) / (after[p][1] - before[p][1]) for p in before)


def _reading(ledger: dict[str, Any]) -> tuple[int, float]:
    return ledger["exchanges"], ledger["written_at"]
