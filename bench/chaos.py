"""One run of `ball` under seeded faults of every kind, one after another."""

import os
import shlex
import signal
import time
from collections import Counter, defaultdict
from collections.abc import Callable
from random import Random
from statistics import fmean, median

from bench.trial import PLAYFLEET, STANDIN, Trial, standin_config, trial

ENGINES = 3
STEPS_FOR_EACH_FAULT = 10_007
PATIENCE_SECONDS = 120

# Name -> the incident it must cause, the process that is signalled, and with what.
BLOWS = {
    "engine killed": ("engine_crash", "pid", signal.SIGKILL),
    "engine suspended": ("engine_hang", "pid", signal.SIGSTOP),
    "worker killed": ("worker_lost", "worker_pid", signal.SIGKILL),
    "worker suspended": ("worker_lost", "worker_pid", signal.SIGSTOP),
    "learner killed": ("learner_lost", "learner_pid", signal.SIGKILL),
    "learner suspended": ("learner_lost", "learner_pid", signal.SIGSTOP),
}
# Name -> the incident, and the switch given to the next engine. One is killed to make room for it.
SWITCHES = {
    "engine aborts": ("engine_crash", "--crash-at 30"),
    "engine spins": ("engine_hang", "--hang-at 30"),
    "engine exits at start": ("engine_start", "--agents 0"),
    "NaN observation": ("bad_observation", "--nan-at 30"),
    "infinite reward": ("bad_reward", "--inf-reward-at 30"),
    "rewards of 1e38": ("bad_update", "--huge-reward-at 30"),
}
_PLAYER = """#!/bin/sh
mv switch switch.$$ 2>/dev/null && switch=$(cat switch.$$)
exec {player} "$@" $switch
"""


def torment(count: int, seed: int) -> bool:
    rng, limit = Random(seed), count * STEPS_FOR_EACH_FAULT
    faults: list[tuple[str, str, float | None]] = []  # name, incident, and when it struck
    with trial() as run:
        player = run.folder / "player.x86_64"
        player.write_text(_PLAYER.format(player=shlex.quote(str(STANDIN / player.name))))
        player.chmod(0o755)
        flags = [f"--seed={seed}", f"--num-envs={ENGINES}", "--hang-timeout=2"]
        flags += ["--max-lifetime-restarts=-1", "--restarts-rate-limit-n=-1"]
        config = standin_config("ball_ppo", max_steps=limit)
        run.start(PLAYFLEET, config, flags, ["--step-ms", 15], player)
        deck: list[str] = []
        while len(faults) < count:
            deck = deck or rng.sample([*BLOWS, *SWITCHES], len(BLOWS) + len(SWITCHES))
            _await(run, lambda: _recovered(run))
            faults.extend(_strike(run, deck.pop(), rng.randrange(ENGINES)))
            _await(run, lambda: len(run.summary()["incidents"]) >= len(faults))
        seconds = run.finish()
        return _report(run, faults, limit, seconds)


def _strike(run: Trial, name: str, engine: int) -> list[tuple[str, str, float | None]]:
    if name in SWITCHES:
        (run.folder / "switch").write_text(SWITCHES[name][1])
        return [*_strike(run, "engine killed", engine), (name, SWITCHES[name][0], None)]
    kind, victim, blow = BLOWS[name]
    summary = run.summary()
    os.kill((summary | summary["engines"][engine])[victim], blow)
    return [(name, kind, time.time())]


def _recovered(run: Trial) -> bool:
    summary = run.summary()
    playing = [engine["state"] == "playing" for engine in summary["engines"]]
    deaths = [each for each in summary["incidents"] if not each["kind"].startswith("bad_")]
    back = all(each["recovery_seconds"] is not None for each in deaths)
    return bool(summary["behaviors"]) and sum(playing) == ENGINES and back


def _await(run: Trial, condition: Callable[[], bool]) -> None:
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not condition():
        if not run.running() or time.monotonic() > deadline:
            raise RuntimeError(
                f"The run ended or stuck:\n{(run.folder / 'output.txt').read_text()}"
            )


def _report(
    run: Trial, faults: list[tuple[str, str, float | None]], limit: int, seconds: float
) -> bool:
    summary = run.summary()
    noticing, recovering = defaultdict(list), defaultdict(list)
    for (name, _, struck), incident in zip(faults, summary["incidents"], strict=False):
        if struck:
            noticing[name].append(incident["time"] - struck)
        if incident["recovery_seconds"] is not None:
            recovering[name].append(incident["recovery_seconds"])
    print("| Fault | Times | Noticed after, s | Then working after, s |\n|---|---|---|---|")
    for name, times in sorted(Counter(name for name, _, _ in faults).items()):
        print(f"| {name} | {times} | {_range(noticing[name])} | {_range(recovering[name])} |")

    survivors = [ledger for ledger in run.ledgers() if ledger["told_to_quit"]]
    score = fmean(t["mean_return_last_100"] for s in survivors for t in s["behaviors"].values())
    steps, kinds = summary["behaviors"]["3DBall"]["steps"], [kind for _, kind, _ in faults]
    verdicts = {
        f"{steps:,} of {limit:,} steps, in {seconds:.0f} s": steps == limit,
        f"return {score:.1f}, by the last players' ledgers": score >= 95,
        f"{len(summary['incidents'])} incidents for {len(faults)} faults, in order": (
            [incident["kind"] for incident in summary["incidents"]] == kinds
        ),
        f"{len(run.processes())} processes left": not run.processes(),
    }
    for verdict, holds in verdicts.items():
        print("ok  " if holds else "FAIL", verdict)
    return all(verdicts.values())


def _range(seconds: list[float]) -> str:
    return f"{median(seconds):.2f} (at most {max(seconds):.2f})" if seconds else "-"
