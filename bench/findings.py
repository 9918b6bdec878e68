"""`python -m bench.findings [NAME...]`: whole runs of games with one planted mistake, or none.

It fails if a mistake is not found and named on each seed, or if a healthy run has any finding.
"""

import shutil
import sys
from collections.abc import Iterator
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

import gymnasium
import numpy as np
import yaml
from gymnasium import spaces

from bench.trial import PLAYFLEET, ROOT, STANDIN, Trial, standin_config, trial
from playfleet.core.engine import Actions
from playfleet.core.fragment import End
from tests.diagnosis.games import MISTAKES, Seek, settings_for

SEEDS = (1, 2, 3)
COPIES = 32


class GymSeek(gymnasium.Env):
    def __init__(self, mistake: str = "") -> None:
        self._game = Seek(mistake, agents=1, steps_per_tick=COPIES)
        sensors, actions = self._game.spec.sensors, self._game.spec.actions
        self.observation_space = spaces.Dict(
            {sensor.name: spaces.Box(-np.inf, np.inf, sensor.shape) for sensor in sensors}
        )
        self.action_space = spaces.Box(-1, 1, (actions.continuous,))
        if actions.branches:
            self.action_space = spaces.Discrete(*actions.branches)
            self.action_masks = lambda: self._game.allowed()[0]

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self._game.rng, self._game.age[:] = self.np_random, 0
        self._game.begin([0])
        return self._observe(), {}

    def step(self, action):
        self._game.age += 1
        row = np.reshape(action, (1, -1))
        (reward,), (end,) = self._game.step(Actions(row, row))
        info = {"is_success": end == End.TERMINATED} if end else {}
        return self._observe(), reward, end == End.TERMINATED, end == End.TRUNCATED, info

    def _observe(self):
        seen = zip(self._game.spec.sensors, self._game.observe(), strict=True)
        return {sensor.name: values[0] for sensor, values in seen}


class Planted(NamedTuple):
    start: Any  # takes a Trial and a seed
    kind: str = ""  # of the finding that it must give; none for a healthy game
    names: str = ""


def _gym(mistake: str, run: Trial, seed: int) -> None:
    config = {"default_settings": settings_for(mistake), "fleet_settings": {"in_process": True}}
    flags = [f"--seed={seed}", f"--num-areas={COPIES}", "--env=bench.findings:GymSeek"]
    run.launch(PLAYFLEET, config, [*flags, "--env-args", f"mistake={mistake or 'none'}"])


def _edited(source: Path, file: str, edit: tuple[str, str] | None, run: Trial) -> Path:
    """Copy a game, and replace one piece of its code."""
    copy = Path(shutil.copytree(source, run.folder / "game"))
    if edit:
        code = (copy / file).read_text()
        assert code.count(edit[0]) == 1, edit
        (copy / file).write_text(code.replace(*edit))
    return copy


def _unity(game: str, edit: tuple[str, str] | None, run: Trial, seed: int) -> None:
    name, *options = game.split()
    config = standin_config("ball_ppo" if name == "ball" else name)
    if edit:
        config = standin_config("ball_ppo" if name == "ball" else name, max_steps=24_000)
    player = _edited(STANDIN, "unity_standin/games.py", edit, run) / "player.x86_64"
    run.start(PLAYFLEET, config, [f"--seed={seed}"], ["--game", name, *options], player)


def _godot(edit: tuple[str, str] | None, run: Trial, seed: int) -> None:
    game = _edited(ROOT / "examples" / "godot", "rink.gd", edit, run)
    config = yaml.safe_load((game / "ppo.yaml").read_bytes())
    if edit:
        config["behaviors"]["Puck"] |= {"max_steps": 24_000, "network_settings": {}}
    run.launch(PLAYFLEET, config, [f"--seed={seed}", f"--env={game}"])


def _example(config: str, game: str, run: Trial, seed: int) -> None:
    settings = yaml.safe_load((ROOT / "examples" / "gym" / config).read_bytes())
    run.launch(PLAYFLEET, settings, [f"--seed={seed}", f"--env={game}"])


def _runs() -> Iterator[tuple[str, Planted]]:
    for name, mistake in MISTAKES.items():
        yield f"gym-{name}", Planted(partial(_gym, name), mistake.kind, mistake.names)
    black = "board[y, x, 0] = board[goal_y, goal_x, 1] = 255", "pass"
    yield (
        "unity-black-camera",
        Planted(
            partial(_unity, "grid --camera", black), "constant_observation", "('CameraSensor') has"
        ),
    )
    dead = "return [self.state[rows]]", "return [self.state[rows] * (np.arange(8) != 5)]"
    yield (
        "unity-unset-speed",
        Planted(partial(_unity, "ball", dead), "constant_observation", "at index 5,"),
    )
    mask = "masks[:, 6] = self._distance() > 1", "masks[:, 6] = True"
    yield (
        "unity-wrong-mask",
        Planted(partial(_unity, "grid", mask), "unused_choice", "branch 1 has not taken choice 1 "),
    )
    pixels = "way.x, way.y]", "way.x * 1000, way.y]"
    yield "godot-millimetres", Planted(partial(_godot, pixels), "unscaled_observation", "index 4,")
    yield "godot-no-reward", Planted(partial(_godot, ("reward += earned", "pass")), "no_reward")

    yield "healthy-gym", Planted(partial(_gym, ""))
    for game in ("grid", "grid --camera", "recall", "relay", "duel"):
        yield f"healthy-{game.replace(' -', '')}", Planted(partial(_unity, game, None))
    yield "healthy-godot", Planted(partial(_godot, None))
    yield "healthy-cartpole", Planted(partial(_example, "cartpole.yaml", "CartPole-v1"))
    yield "healthy-pendulum", Planted(partial(_example, "pendulum.yaml", "Pendulum-v1"))


def main() -> int:
    runs, failures = dict(_runs()), 0
    for name, seed in product(sys.argv[1:] or runs, SEEDS):
        planted = runs[name]
        with trial() as run:
            planted.start(run, seed)
            run.finish()
            findings, told = run.summary()["findings"], run.told_findings()
        wanted = [
            f for f in findings if f["kind"] == planted.kind and planted.names in f["message"]
        ]
        passed = bool(wanted) if planted.kind else not told
        failures += not passed
        kinds = ", ".join(finding["kind"] for finding in findings) or "none"
        print(f"{name}, seed {seed}: {kinds}", *([] if passed else ["FAILED", *told]), flush=True)
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main())
