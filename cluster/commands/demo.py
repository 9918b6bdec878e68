"""`playfleet demo`."""

import sys
from pathlib import Path

from cluster.commands.train import train
from playfleet.engines.unity import demo as game
from playfleet.settings.loading import load
from playfleet.settings.overrides import Override


def demo(results_dir: Path | str, num_envs: int, max_steps: int | None) -> int:
    values: dict[str, object] = {
        "env_settings.env_path": sys.executable,
        "env_settings.env_args": game.ARGUMENTS,
        "env_settings.num_envs": num_envs,
        "checkpoint_settings.results_dir": str(results_dir),
        "checkpoint_settings.run_id": "playfleet-demo",
        "checkpoint_settings.force": True,
    }
    if max_steps:
        values["behaviors.*.max_steps"] = max_steps
    settings, notes = load(game.CONFIG, [Override(key, value) for key, value in values.items()])
    print(
        "Drones learn to follow their beacons, in games that speak Unity's protocol.\n"
        "Drifting scores about 10, and good flying over 90."
    )
    return train(settings, notes)
