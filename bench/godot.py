"""PPO on the example Godot game: playfleet, and godot-rl with Stable-Baselines3."""

import json
import shlex
from collections.abc import Sequence
from pathlib import Path
from statistics import fmean

import yaml

from bench import peers
from bench.trial import PLAYFLEET, trial

GAME = Path(__file__).parents[1] / "examples" / "godot"
STEPS = 204_800
ENGINES = 2

# godot-rl runs only an exported game, so both trainers get a script that stands for one.
_PLAYER = """\
#!/bin/sh
[ "$1" = --ledger ] && shift 2
exec godot3-server --path {game} --fixed-fps 60 --ledger={ledgers} "$@"
"""


def peer() -> list[str]:
    """A command that takes the config and the flags of `playfleet train`."""
    return [str(peers.stable_baselines()), str(Path(__file__).with_name("godot_peer.py"))]


def speed(trainer: Sequence[str], seed: int, steps: int = STEPS) -> dict[str, float]:
    """Steps/s are the games' actions over the time from their first exchange to their last."""
    config = yaml.safe_load((GAME / "ppo.yaml").read_bytes())
    config["behaviors"]["Puck"]["max_steps"] = steps
    with trial() as run:
        player, folder = run.folder / "pucks.x86_64", run.folder / "ledgers"
        quoted = {"game": shlex.quote(str(GAME)), "ledgers": shlex.quote(str(folder))}
        player.write_text(_PLAYER.format(**quoted))
        player.chmod(0o755)
        flags = [f"--seed={seed}", f"--num-envs={ENGINES}", "--engine=godot"]
        run.start(trainer, config, flags, player=player)
        seconds = run.finish()
        ledgers = [json.loads(path.read_bytes()) for path in folder.glob("*.json")]
    if len(ledgers) != ENGINES:
        raise RuntimeError(f"{len(ledgers)} of {ENGINES} games wrote a ledger.")
    first = min(ledger["first_exchange_at"] for ledger in ledgers)
    last = max(ledger["last_exchange_at"] for ledger in ledgers)
    return {
        "steps/s": sum(ledger["actions"] for ledger in ledgers) / (last - first),
        "launch to exit, s": seconds,
        "return": fmean(fmean(ledger["returns"][-100:]) for ledger in ledgers),
    }


def trainers(alone: bool) -> dict[str, Sequence[str]]:
    return {"playfleet": PLAYFLEET} | ({} if alone else {"godot-rl with SB3": peer()})
