"""`playfleet demo`."""

import itertools
import sys
from pathlib import Path

from playfleet.engines.unity import demo as game
from playfleet.runs import contents
from playfleet.runs.opening import open_run
from playfleet.settings.loading import load
from playfleet.settings.overrides import Override
from playfleet.settings.uris import join_location
from playfleet_cluster.reporting import console
from playfleet_cluster.train import train

RUN_ID = "playfleet-demo"


def demo(results_dir: Path | str, num_envs: int, max_steps: int | None) -> int:
    values: dict[str, object] = {
        "env_settings.env_path": sys.executable,
        "env_settings.env_args": game.ARGUMENTS,
        "env_settings.num_envs": num_envs,
        "checkpoint_settings.results_dir": str(results_dir),
        "checkpoint_settings.run_id": _free_run_id(results_dir),
    }
    if max_steps:
        values["behaviors.*.max_steps"] = max_steps
    settings, notes = load(game.CONFIG, [Override(key, value) for key, value in values.items()])
    with console.on_screen():
        print(
            "Drones learn to follow their beacons, in games that speak Unity's protocol.\n"
            "Drifting scores about 10, and good flying over 90."
        )
        return train(settings, notes)


def _free_run_id(results_dir: Path | str) -> str:
    """An earlier demo may have been trained on, so it is not replaced."""

    def is_free(run_id: str) -> bool:
        with open_run(join_location(results_dir, run_id)) as run:
            run.list_remote()
            return not (contents.results(run) or run.is_live())

    numbered = (f"{RUN_ID}-{number}" for number in itertools.count(2))
    return next(filter(is_free, itertools.chain([RUN_ID], numbered)))
