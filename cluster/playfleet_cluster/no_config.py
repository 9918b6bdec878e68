"""Chooses the behaviors' settings for a command that names no config."""

import json
from contextlib import suppress
from typing import Any

from playfleet.core.errors import UsageError
from playfleet.engines import engine_kind
from playfleet.settings.loading import load
from playfleet.settings.recommended import recommended_behavior
from playfleet.settings.schema import RunSettings
from playfleet.settings.uris import join_location, parse_location

Keys = dict[str, Any]


def behaviors_without_config(plain: RunSettings) -> Keys | None:
    """Return the keys that the flags are laid over. `plain` is the flags over the defaults.

    Returns None where those defaults stand: for a game that has its own, a trainer that does not
    share PPO's keys, and weights or a sweep that may have been trained with them.
    """
    with suppress(UsageError):  # an engine that is not installed here is refused when it is needed
        if engine_kind(plain.fleet_settings.engine).runs_policy:
            return None
    start, recommended = plain.checkpoint_settings, recommended_behavior()
    if start.resume or start.auto_resume:
        run, sweep = _stored(start.results_dir, start.run_id)
        if run:
            keys = {"default_settings", "behaviors"}
            return run.model_dump(mode="json", include=keys, exclude_unset=True)
        if sweep and "buffers_per_update" not in json.dumps(sweep.get("default_settings")):
            return None
    if start.initialize_from:  # its weights fit only a network like its own
        source, _ = _stored(start.results_dir, start.initialize_from.partition("@")[0])
        if source is None:
            return None
        trained = source.behavior(next(iter(source.behaviors), ""))
        recommended["network_settings"] = trained.network_settings.model_dump(mode="json")
    defaults = plain.default_settings
    if defaults and (defaults.trainer_type not in ("ppo", "poca") or defaults.init_path):
        return None
    return {"default_settings": recommended}


def _stored(results_dir: str, name: str) -> tuple[RunSettings | None, Keys | None]:
    """Read the settings of the run, or else of the sweep, that has this name."""
    from playfleet.runs.folder import SWEEP  # here, since `check` must start quickly
    from playfleet.runs.opening import open_run

    location = parse_location(name)
    if not isinstance(location, str):  # no URI
        location = join_location(parse_location(results_dir), name)
    with open_run(location) as run:
        run.list_remote()
        if run.configuration.exists():
            run.read(run.configuration)  # which fetches it from a store
            return load(run.configuration).settings, None
        if run.holds_a_sweep():
            with suppress(ValueError, LookupError, TypeError):  # the sweep says if it is damaged
                return None, dict(json.loads(run.read(run.path / SWEEP))["settings"])
    return None, None
