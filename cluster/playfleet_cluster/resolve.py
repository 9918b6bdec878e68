"""Resolves a run's settings from a config file and flags, for every way of starting a run."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from playfleet.core.errors import UsageError
from playfleet.engines import engine_kind
from playfleet.engines.builds.recognition import engine_for_settings
from playfleet.settings.flags import DEPRECATED, FLAGS
from playfleet.settings.loading import Loaded, load
from playfleet.settings.overrides import Override
from playfleet.settings.schema import RunSettings
from playfleet_cluster.no_config import behaviors_without_config
from playfleet_cluster.runtime.compat import inside_a_job
from playfleet_cluster.runtime.ray_job import is_jobs_api

GivenFlags = Sequence[tuple[str, Any]]
"""Flags with their values, in the order given: `[("--seed", "3"), ("--resume", True)]`."""

_EXCLUSIVE = ("--resume", "--auto-resume", "--force")


def training_settings(config: Path | None, flags: GivenFlags) -> Loaded:
    """Resolve the settings of a run that is about to start. In a Ray job it joins that cluster."""
    loaded = settings_from_flags(config, flags)
    join_own_cluster(loaded.settings)
    return loaded


def settings_from_flags(config: Path | None, flags: GivenFlags) -> Loaded:
    """Load a config with flags laid over it, and add a note for each deprecated flag."""
    settings, notes = load_settings(config, overrides_for(flags))
    return Loaded(settings, [DEPRECATED[flag] for flag, _ in flags if flag in DEPRECATED] + notes)


def load_settings(config: Path | None, overrides: Sequence[Override]) -> Loaded:
    """Load and check a config, then fill in the engine and the defaults that depend on it."""
    modes = [flag for flag in _EXCLUSIVE if any(override.flag == flag for override in overrides)]
    if len(modes) > 1:
        raise UsageError(f"{' and '.join(modes)} exclude each other. Give one of them.")
    settings, notes = _with_engine(load(config, overrides))
    if config is None and (behaviors := behaviors_without_config(settings)):
        return _with_engine(load(behaviors, overrides))
    return Loaded(settings, notes)


def _with_engine(loaded: Loaded) -> Loaded:
    settings, notes = loaded
    fleet = settings.fleet_settings
    if "engine" not in fleet.model_fields_set:
        fleet.engine = engine_for_settings(settings)
    apply_engine_defaults(settings)
    return Loaded(settings, notes)


def overrides_for(flags: GivenFlags) -> list[Override]:
    """Translate flags into the config keys that they set."""
    return [override for flag, value in flags for override in _overrides(flag, value)]


def apply_engine_defaults(settings: RunSettings) -> None:
    """Set the defaults that differ by engine, unless the user has given those keys."""
    env, num_areas = settings.env_settings, None
    with suppress(UsageError):  # an engine that is not installed here is refused when it is needed
        num_areas = engine_kind(settings.fleet_settings.engine).default_num_areas
    if num_areas and "num_areas" not in env.model_fields_set:
        env.num_areas = num_areas


def join_own_cluster(settings: RunSettings) -> None:
    """Point the address at the cluster that this process is on, if it runs as a Ray job."""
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
