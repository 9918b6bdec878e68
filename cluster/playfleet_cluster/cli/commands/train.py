"""`playfleet train`, `check` and `demo`."""

import itertools
import json
import sys
from argparse import Namespace
from pathlib import Path

import yaml

from playfleet.core.imports import importing_quickly
from playfleet.settings.loading import load
from playfleet.settings.overrides import Override
from playfleet.settings.uris import join_location, parse_location
from playfleet_cluster.cli.commands import require_runtime
from playfleet_cluster.cli.options import settings_for
from playfleet_cluster.runtime.ray_job import is_jobs_api

DEMO_RUN_ID = "playfleet-demo"


def train(options: Namespace) -> int:
    """Train in this process, or submit the run as a job if `--address` names Ray's Jobs API."""
    settings, notes = settings_for(options)  # first, so that bad usage is refused quickly
    if is_jobs_api(settings.fleet_settings.address):
        from playfleet_cluster.jobs.submit import submit

        return submit(settings, notes)
    require_runtime()
    with importing_quickly():
        from playfleet_cluster.train import train as train_here

    return train_here(settings, notes)


def check(options: Namespace) -> int:
    """Print the resolved settings. Notes go to standard error, so a program can read the rest."""
    settings, notes = settings_for(options)
    for note in notes:
        print(f"note: {note}", file=sys.stderr)
    data = settings.model_dump(mode="json")
    text = json.dumps(data, indent=2) if options.json else yaml.safe_dump(data, sort_keys=False)
    print(text.rstrip())
    return 0


def demo(options: Namespace) -> int:
    """Train the built-in game. Its flags are checked in the same way as those of `train`."""
    options.given = [("--env", "demo"), ("--num-envs", options.num_envs)]
    if options.max_steps is not None:
        options.given.append(("--max-steps", options.max_steps))
    settings = settings_for(options).settings
    max_steps = None if options.max_steps is None else settings.behavior("demo").max_steps
    return _run_demo(parse_location(options.results_dir), settings.env_settings.num_envs, max_steps)


def _run_demo(results_dir: Path | str, num_envs: int, max_steps: int | None) -> int:
    from playfleet.engines.unity import demo as game
    from playfleet_cluster.reporting import console
    from playfleet_cluster.train import train as train_here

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
        return train_here(settings, notes)


def _free_run_id(results_dir: Path | str) -> str:
    """Return an unused run id. An earlier demo is kept, as the user may have trained it further."""
    from playfleet.runs import contents
    from playfleet.runs.opening import open_run

    def is_free(run_id: str) -> bool:
        with open_run(join_location(results_dir, run_id)) as run:
            run.list_remote()
            return not (contents.results(run) or run.is_live())

    numbered = (f"{DEMO_RUN_ID}-{number}" for number in itertools.count(2))
    return next(filter(is_free, itertools.chain([DEMO_RUN_ID], numbered)))
