"""The functions that `playfleet` hands on. docs/python.md describes them."""

import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from playfleet.comparison import compare as comparing
from playfleet.core.errors import PlayfleetError, UsageError
from playfleet.runs.opening import open_run
from playfleet.settings.arguments import Config, config_file, names_in, plain
from playfleet.settings.schema import RunSettings
from playfleet.settings.uris import join_location, parse_location
from playfleet_cluster.cli import dispatch, parser
from playfleet_cluster.cli.options import settings_for
from playfleet_cluster.evaluation import evaluate as batch
from playfleet_cluster.jobs.bundle import results_folders
from playfleet_cluster.runtime.ray_job import is_jobs_api, keep_results_out_of_the_job
from playfleet_cluster.subprocess_call import in_subprocess
from playfleet_cluster.sweeps import sweep as sweeping

__all__ = ["compare", "evaluate", "sweep", "train"]


def train_here(
    config: Config = None,
    *,
    settings: Mapping[str, Any] | None = None,
    **flags: Any,
) -> dict[str, Any]:
    """Train to the limit, and return the run's summary.

    `config` is a file, or what one would hold. `settings` are its keys by their dotted paths.
    `flags` are those of `playfleet train`: `env="CartPole-v1"`, `num_envs=4`, `resume=True`.
    """
    with config_file(config) as file:
        options = parser.parse(["train", *_words(file, plain(dict(settings or {})), flags)])
        resolved = settings_for(options).settings
        if resolved.checkpoint_settings.inference:
            raise UsageError("playfleet.train does not take inference. Use playfleet.evaluate.")
        exit_code = dispatch.run(options)
    with open_run(_home_of(resolved)) as run:
        summary = run.status()
    if exit_code:
        raise PlayfleetError(f"{summary.message} To go on, pass resume=True.")
    return summary.model_dump(mode="json")


def _home_of(settings: RunSettings) -> Path | str:
    """Where the summary is afterwards: a Ray job keeps its results elsewhere, or sends a copy."""
    names = keep_results_out_of_the_job(settings).checkpoint_settings
    results = parse_location(names.results_dir)
    if is_jobs_api(settings.fleet_settings.address):
        results = results_folders(names.results_dir)[1] or results
    return join_location(results, names.run_id)


def _words(config: object, settings: Mapping[str, Any], flags: dict[str, Any]) -> Iterator[str]:
    env_args = flags.pop("env_args", None)
    if config:
        yield str(config)
    for key, value in settings.items():
        yield f"--set={key}={value if isinstance(value, str) else json.dumps(value)}"
    for name, value in flags.items():
        flag = "--" + name.replace("_", "-")
        if value is not None and value is not False:
            yield flag if value is True else f"{flag}={value}"
    if env_args:
        yield from ["--env-args", *names_in(env_args)]


train = in_subprocess(train_here)
evaluate = in_subprocess(batch.evaluate)
sweep = in_subprocess(sweeping.sweep)
compare = comparing.compare
