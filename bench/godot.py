"""PPO on the example Godot game: playfleet, and godot-rl with Stable-Baselines3."""

import shlex
from collections.abc import Sequence
from pathlib import Path

import yaml

from bench.trial import Figures, speed_of, trial

GAME = Path(__file__).parents[1] / "examples" / "godot"
STEPS = 204_800
ENGINES = 2

# godot-rl runs only an exported game, so both trainers get a script that stands for one.
_PLAYER = """\
#!/bin/sh
[ "$1" = --ledger ] && shift 2
exec godot3-server --path {game} --fixed-fps 60 --ledger={ledgers} "$@"
"""


def speed(trainer: Sequence[str], seed: int) -> Figures:
    config = yaml.safe_load((GAME / "ppo.yaml").read_bytes())
    config["behaviors"]["Puck"]["max_steps"] = STEPS
    with trial() as run:
        player, folder = run.folder / "pucks.x86_64", run.folder / "ledgers"
        quoted = {"game": shlex.quote(str(GAME)), "ledgers": shlex.quote(str(folder))}
        player.write_text(_PLAYER.format(**quoted))
        player.chmod(0o755)
        flags = [f"--seed={seed}", f"--num-envs={ENGINES}", "--engine=godot"]
        run.start(trainer, config, flags, player=player)
        return speed_of(run)
