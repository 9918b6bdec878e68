"""The settings that a command line asks for, and `playfleet check`, which prints them."""

import json
import sys
from argparse import Namespace
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import yaml

from playfleet.core.errors import UsageError
from playfleet.engines.builds.recognition import recognize
from playfleet.settings.loading import Loaded, load
from playfleet.settings.overrides import Override
from playfleet.settings.schema import RunSettings
from playfleet_cluster.cli.flags import DEPRECATED, FLAGS
from playfleet_cluster.runtime.ray_job import inside_a_job, is_jobs_api

GYM_COPIES = 8  # of the environment in each engine

_EXCLUSIVE = ("--resume", "--auto-resume", "--force")


def settings_for(options: Namespace) -> Loaded:
    settings, notes = settings_from(getattr(options, "config", None), overrides_in(options))
    if options.command == "train":
        join_own_cluster(settings)
    options.debug = settings.debug  # The file can ask for tracebacks too.
    deprecated = [DEPRECATED[flag] for flag, _ in options.given if flag in DEPRECATED]
    return Loaded(settings, deprecated + notes)


def settings_from(config: Path | None, overrides: Sequence[Override]) -> Loaded:
    modes = [flag for flag in _EXCLUSIVE if any(override.flag == flag for override in overrides)]
    if len(modes) > 1:
        raise UsageError(f"{' and '.join(modes)} exclude each other. Give one of them.")
    settings, notes = load(config, overrides)
    fleet = settings.fleet_settings
    if "engine" not in fleet.model_fields_set:
        fleet.engine = engine_shown_by(settings)
    suit_engine(settings)
    return Loaded(settings, notes)


def overrides_in(options: Namespace) -> list[Override]:
    given = [*options.given, *([("--debug", True)] if options.debug else [])]
    return [override for flag, value in given for override in _overrides(flag, value)]


def engine_shown_by(settings: RunSettings) -> str:
    fleet, env_path = settings.fleet_settings, settings.env_settings.env_path
    if "transport" in fleet.model_fields_set:
        return "unreal"
    return (env_path and recognize(env_path)) or fleet.engine


def suit_engine(settings: RunSettings) -> None:
    env = settings.env_settings
    if settings.fleet_settings.engine == "gym" and "num_areas" not in env.model_fields_set:
        env.num_areas = GYM_COPIES


def join_own_cluster(settings: RunSettings) -> None:
    """A command that runs as a Ray job uses the cluster that it is on."""
    fleet = settings.fleet_settings
    if inside_a_job() and (not fleet.address or is_jobs_api(fleet.address)):
        fleet.address = "auto"


def _overrides(flag: str, value: Any) -> Iterator[Override]:
    flag = "--resume" if flag == "--load" else flag
    if flag in FLAGS:
        yield Override(FLAGS[flag].key, value, flag)
    if flag == "--base-port":
        yield Override("fleet_settings.fixed_ports", True, flag)
    elif flag == "--sampled":
        yield Override(FLAGS["--deterministic"].key, False, flag)
    elif flag == "--env-args":
        yield Override("env_settings.env_args", value, flag)
    elif flag == "--debug":
        yield Override("debug", True, flag)
    elif flag == "--set":
        yield Override.from_assignment(value)


def check(options: Namespace) -> int:
    """Standard output holds the settings alone, so that a program can read it."""
    settings, notes = settings_for(options)
    for note in notes:
        print(f"note: {note}", file=sys.stderr)
    data = settings.model_dump(mode="json")
    text = json.dumps(data, indent=2) if options.json else yaml.safe_dump(data, sort_keys=False)
    print(text.rstrip())
    return 0
