"""From parsed options to the function that does the work, imported only when it is called."""

import pkgutil
from argparse import Namespace
from pathlib import Path
from typing import Any

from playfleet.core.errors import UsageError
from playfleet.settings.uris import parse_location, without_credentials
from playfleet.system import missing_runtime
from playfleet_cluster.runtime.ray_job import is_jobs_api

_NEED_COMPILED_PACKAGES = ("demo", "eval", "export", "sweep", "train")


def run(options: Namespace) -> int:
    if options.command == "check":
        from playfleet_cluster.cli.options import check

        return check(options)
    arguments = _arguments(options)  # first, so that bad usage is refused before Ray is imported
    if options.command == "train" and is_jobs_api(arguments[0].fleet_settings.address):
        from playfleet_cluster.jobs.submit import submit

        return submit(*arguments)
    if options.command in _NEED_COMPILED_PACKAGES and (lack := missing_runtime()):
        raise UsageError(lack)
    package = "playfleet_cluster" + ".cli.commands" * (options.command not in ("train", "export"))
    command = pkgutil.resolve_name(f"{package}.{options.command}:{options.command}")
    return int(command(*arguments))


def _arguments(options: Namespace) -> tuple[Any, ...]:
    match options.command:
        case "status":
            return _find_run(options), options.json
        case "stop":
            return _find_run(options), options.timeout
        case "export":
            file = parse_location(options.run)
            is_file = isinstance(file, Path) and file.is_file()
            source = file if is_file else _find_run(options)
            return source, options.behavior, options.out, options.plugin, options.force
        case "eval" | "compare" | "sweep":
            return (options,)
        case "replay":
            return options.incident, options.env, options.editor
        case "demo":
            return _demo_arguments(options)
    from playfleet_cluster.cli.options import settings_for

    settings, notes = settings_for(options)
    return (settings, notes) if options.command == "train" else (settings, options.editor)


def _demo_arguments(options: Namespace) -> tuple[Path | str, int, int | None]:
    """The demo's numbers are read as `train` reads them. It brings its own game."""
    from playfleet_cluster.cli.options import settings_for

    options.given = [("--env", "demo"), ("--num-envs", options.num_envs)]
    if options.max_steps is not None:
        options.given.append(("--max-steps", options.max_steps))
    settings = settings_for(options).settings
    max_steps = None if options.max_steps is None else settings.behavior("demo").max_steps
    return parse_location(options.results_dir), settings.env_settings.num_envs, max_steps


def _find_run(options: Namespace) -> Path | str:
    from playfleet.runs.opening import find_run
    from playfleet.runs.wildcards import expand

    first, *others = expand(options.run, options.results_dir, Path.is_dir)
    if others:
        raise UsageError(
            f"{options.command} takes one run, and {len(others) + 1} match, such as "
            f"{without_credentials(first)} and {without_credentials(others[0])}. Name one."
        )
    return find_run(first, options.results_dir)
