"""`python -m bench.self_play NAME...`: self-play with the shipped config, and difficulty tiers.

It fails if a figure misses its aim. `--set` changes the config, for tuning on seeds from 11.
"""

import argparse
import json
import sys
from collections.abc import Sequence
from itertools import pairwise
from statistics import fmean
from typing import Any

import numpy as np
import yaml
from gymnasium import spaces

import playfleet
from bench.trial import PLAYFLEET, ROOT, Trial, standin_config, trial

FRESH_SEED = 900_000  # plus the run's; neither training nor the choice of tiers has used it
GAMES = 2000  # against `random`
FAST = "--num-areas=32", "--set=fleet_settings.in_process=true"
SAMPLES = 100_000  # of a policy's moves

# What the row's move earns against the column's: rock, paper, scissors and the well, into which
# rock and scissors fall, and which paper covers. The equilibrium is a third of each but rock, so
# an untrained policy is not at it already.
PAYOFF = np.array([[0, -1, 1, -1], [1, 0, -1, 1], [-1, 1, 0, -1], [1, -1, 1, 0]])


class Circle:
    """One round of `PAYOFF`, with PettingZoo's parallel API."""

    possible_agents = ("player_0", "player_1")

    def observation_space(self, agent):
        return spaces.Discrete(1)

    def action_space(self, agent):
        return spaces.Discrete(len(PAYOFF))

    def reset(self, seed=None, options=None):
        self.agents = list(self.possible_agents)
        return dict.fromkeys(self.agents, 0), {}

    def step(self, actions):
        earned, self.agents = PAYOFF[actions["player_0"], actions["player_1"]], []
        rewards = {"player_0": earned, "player_1": -earned}
        return dict.fromkeys(rewards, 0), rewards, dict.fromkeys(rewards, True), {}, {}

    def close(self):
        pass


def _train(run: Trial, config: str, env: str, seed: int, flags: Sequence[str]) -> None:
    settings = yaml.safe_load((ROOT / "configs" / config).read_bytes())
    run.launch(PLAYFLEET, settings, [f"--env={env}", f"--seed={seed}", *flags])
    run.finish()


def _rows(run: Trial, seed: int, *command: object) -> list[dict[str, Any]]:
    run.call([*PLAYFLEET[:-1], *command, f"--seed={FRESH_SEED + seed}", "--out=rows.json"])
    run.finish()
    return json.loads((run.folder / "rows.json").read_bytes())


def against_random(game: str, seed: int, flags: Sequence[str]) -> dict[str, Any]:
    with trial() as run:
        _train(run, "self_play.yaml", f"pettingzoo.classic.{game}:env", seed, [*FAST, *flags])
        row, _ = _rows(run, seed, "match", "bench", "random", f"--episodes={GAMES}")
    print(f"{game}, seed {seed}:", *(f"{row[key]} {key}" for key in ("wins", "draws", "losses")))
    return row


def tictactoe(seeds: Sequence[int], flags: Sequence[str]) -> bool:
    rows = [against_random("tictactoe_v3", seed, flags) for seed in seeds]
    return all(row["losses"] < 0.02 * GAMES for row in rows)


def connect_four(seeds: Sequence[int], flags: Sequence[str]) -> bool:
    rows = [against_random("connect_four_v3", seed, flags) for seed in seeds]
    return all(row["wins"] >= 0.95 * GAMES for row in rows)


def exploitability(name: str) -> float:
    """What the best reply earns in a round: 0 at the equilibrium, and 1 against a single move."""
    moves = playfleet.load_policy(name, sampled=True, seed=0).act(np.zeros(SAMPLES, int))
    return float((PAYOFF @ np.bincount(moves, minlength=len(PAYOFF))).max() / SAMPLES)


def circle(seeds: Sequence[int], flags: Sequence[str]) -> bool:
    ends: dict[str, list[float]] = {"shipped": [], "latest only": []}
    latest = "--set=default_settings.self_play.play_against_latest_model_ratio=1"
    for seed in seeds:
        for opponents, changes in zip(ends, ([], [latest]), strict=True):
            with trial() as run:
                env = "bench.self_play:Circle"
                _train(run, "self_play.yaml", env, seed, [*FAST, *flags, *changes])
                ends[opponents].append(exploitability(str(run.run)))
            print(f"circle, {opponents}, seed {seed}: exploitability {ends[opponents][-1]:.3f}")
    return fmean(ends["shipped"]) < fmean(ends["latest only"])


def _tiers(run: Trial) -> list[str]:
    """Export three tiers. Returns their policies, weakest first."""
    run.call([*PLAYFLEET[:-1], "export", "bench", "--tiers=3", "--out=tiers"])
    run.finish()
    return [
        json.loads(path.read_bytes())["policy"] for path in sorted(run.folder.glob("tiers/*.json"))
    ]


def _in_order(game: str, seed: int, rows: Sequence[dict[str, Any]], key: str) -> bool:
    """Whether each interval lies wholly above the one before."""
    figures = (
        f"{r['policy']} {r[key]:.0f} ({r[f'{key}_ci_low']:.0f} to {r[f'{key}_ci_high']:.0f})"
        for r in rows
    )
    print(f"{game}, seed {seed}, {key}:", ", ".join(figures))
    return all(a[f"{key}_ci_high"] < b[f"{key}_ci_low"] for a, b in pairwise(rows))


def duel_tiers(seeds: Sequence[int], flags: Sequence[str]) -> bool:
    passed = True
    for seed in seeds:
        with trial() as run:
            run.start(
                PLAYFLEET, standin_config("duel"), [f"--seed={seed}", *flags], ["--game=duel"]
            )
            run.finish()
            names = _tiers(run)
            rows = {r["policy"]: r for r in _rows(run, seed, "match", *names, "--episodes=200")}
        passed &= _in_order("duel", seed, [rows[name] for name in names], "rating")
    return passed


def lander_tiers(seeds: Sequence[int], flags: Sequence[str]) -> bool:
    passed = True
    for seed in seeds:
        with trial() as run:
            _train(run, "ppo.yaml", "LunarLander-v3", seed, ["--max-steps=150000", *flags])
            rows = _rows(run, seed, "eval", *_tiers(run), "--episodes=100")
        passed &= _in_order("LunarLander", seed, rows, "score")
    return passed


MEASURES = {
    each.__name__: each for each in (tictactoe, connect_four, circle, duel_tiers, lander_tiers)
}


def main() -> int:
    parser = argparse.ArgumentParser("python -m bench.self_play", description=__doc__)
    parser.add_argument("names", nargs="+", choices=MEASURES)
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3])
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    options = parser.parse_args()
    flags = [f"--set={each}" for each in options.set]
    missed = [name for name in options.names if not MEASURES[name](options.seeds, flags)]
    print(f"Missed: {', '.join(missed)}" if missed else "Every aim is met.")
    return int(bool(missed))


if __name__ == "__main__":
    sys.exit(main())
