"""The functions of the Python API, which `playfleet` exports. docs/python.md describes them."""

import json
from collections.abc import Mapping
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from playfleet.comparison.compare import compare
from playfleet.core.errors import PlayfleetError, UsageError
from playfleet.runs.opening import open_run
from playfleet.settings.arguments import Config, config_file, names_in, plain
from playfleet.settings.flags import DEPRECATED, FLAGS
from playfleet.settings.schema import RunSettings
from playfleet.settings.uris import join_location, parse_location
from playfleet_cluster.evaluate import evaluate as evaluate_here
from playfleet_cluster.jobs.bundle import results_folders
from playfleet_cluster.jobs.submit import submit
from playfleet_cluster.match import match as match_here
from playfleet_cluster.resolve import GivenFlags, training_settings
from playfleet_cluster.runtime.ray_job import is_jobs_api, keep_results_out_of_the_job
from playfleet_cluster.subprocess_call import in_subprocess
from playfleet_cluster.sweeps.sweep import sweep as sweep_here

__all__ = ["compare", "evaluate", "match", "sweep", "train"]

_WITH_VALUE = {"--set", "--env-args", *(name for name, flag in FLAGS.items() if flag.value)}
_KNOWN_FLAGS = {"--debug", *_WITH_VALUE, *FLAGS}


def train_here(
    config: Config = None,
    *,
    settings: Mapping[str, Any] | None = None,
    **flags: Any,
) -> dict[str, Any]:
    """Train to the limit, and return the run's summary.

    `config` is a path or a dict. `settings` are keys of the config by their dotted paths.
    `flags` are those of `playfleet train`: `env="CartPole-v1"`, `num_envs=4`, `resume=True`.
    """
    given = [*_set_flags(settings or {}), *_keyword_flags(flags)]
    with config_file(config) as file:
        resolved, notes = training_settings(file, given)
    if resolved.checkpoint_settings.inference:
        raise UsageError("playfleet.train does not take inference. Use playfleet.evaluate.")
    # Imported here for start-up time: the caller's process imports this module too.
    from playfleet_cluster.train import train

    start = submit if is_jobs_api(resolved.fleet_settings.address) else train
    exit_code = start(resolved.model_copy(deep=True), notes)
    with open_run(_summary_location(resolved)) as run:
        summary = run.status()
    if exit_code:
        raise PlayfleetError(f"{summary.message} To go on, pass resume=True.")
    return summary.model_dump(mode="json")


def _summary_location(settings: RunSettings) -> Path | str:
    """Return the run's folder: under the home folder in a Ray job, or a submitted run's copy."""
    run = keep_results_out_of_the_job(settings).checkpoint_settings
    results = parse_location(run.results_dir)
    if is_jobs_api(settings.fleet_settings.address):
        results = results_folders(run.results_dir)[1] or results
    return join_location(results, run.run_id)


def _set_flags(settings: Mapping[str, Any]) -> GivenFlags:
    """Translate `settings` into `--set` flags, so that text is read as it is there."""
    return [
        ("--set", f"{key}={value if isinstance(value, str) else json.dumps(value)}")
        for key, value in plain(dict(settings)).items()
    ]


def _keyword_flags(keywords: Mapping[str, Any]) -> GivenFlags:
    """Translate keywords into flags. None and False mean that the flag is not given."""
    flags: list[tuple[str, Any]] = []
    for keyword, value in keywords.items():
        flag = "--" + keyword.replace("_", "-")
        if flag == "--env-args":
            if value:
                flags.append((flag, names_in(value)))
        elif value is not None and value is not False:
            _check_flag(flag, value)
            flags.append((flag, True if value is True else str(value)))
    return flags


def _check_flag(flag: str, value: Any) -> None:
    if flag not in _KNOWN_FLAGS and flag not in DEPRECATED:
        near = get_close_matches(flag, _KNOWN_FLAGS, n=1)
        problem = f"train does not take {flag}" + (f"; did you mean {near[0]}?" if near else ".")
    elif flag in _WITH_VALUE and value is True:
        problem = f"{flag} needs a value."
    elif flag not in _WITH_VALUE and value is not True:
        problem = f"{flag} is a switch. Give True or False."
    else:
        return
    raise UsageError(f"{problem} See `playfleet train --help`.")


train = in_subprocess(train_here)
evaluate = in_subprocess(evaluate_here)
match = in_subprocess(match_here)
sweep = in_subprocess(sweep_here)
