"""From a file and flags to settings, and back to a file."""

import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from playfleet.settings import document, legacy
from playfleet.settings.checking import ConfigDocument, check
from playfleet.settings.overrides import Override, apply
from playfleet.settings.schema import CheckpointSettings, RunSettings
from playfleet.settings.uris import without_credentials

# What one command does with the run folder. The first wins where a file sets several.
_MODES = ("resume", "auto_resume", "force")
_ABSENT = object()


class Loaded(NamedTuple):
    """The settings that `load` made, and its notes for the user."""

    settings: RunSettings
    notes: list[str]  # for the user: what was translated, ignored or overruled


def load(config: Path | dict[str, Any] | None, overrides: Sequence[Override] = ()) -> Loaded:
    """Check a config's file or its keys. Without either, behaviors get ML-Agents' defaults."""
    notes: list[str] = []
    if isinstance(config, Path):
        source = str(config)
        data = legacy.translate(document.read(config, notes), source, notes)
    else:
        source, data = "command line", config or {"default_settings": {}}
    apply(data, overrides)
    settings = check(ConfigDocument(data, source), notes)
    flags = {override.key.removeprefix("checkpoint_settings.") for override in overrides}
    notes += _resolve_start_mode(settings.checkpoint_settings, flags)
    return Loaded(settings, list(dict.fromkeys(notes)))


def _resolve_start_mode(run: CheckpointSettings, flags: set[str]) -> Iterator[str]:
    """Resolve conflicts among resume, force and initialize_from. A flag wins over the file."""
    if run.resume and run.initialize_from:
        if "initialize_from" in flags and "resume" not in flags:
            run.resume = False
            yield "--initialize-from overrules the config's resume."
        else:
            source = without_credentials(run.initialize_from)
            yield f"The run resumes, so it is not initialized from '{source}'."
            run.initialize_from = None
    modes = sorted((m for m in _MODES if getattr(run, m)), key=lambda mode: mode not in flags)
    for overruled in modes[1:]:
        setattr(run, overruled, False)
        yield f"{modes[0]} overrules the config's {overruled}."
    if run.force and "force" not in flags:
        yield f"The config sets force, so an existing run '{run.run_id}' is replaced."


def dump(settings: RunSettings, complete: bool = True) -> str:
    """Return a run's configuration.yaml, with `resume`, `auto_resume` and `force` turned off.

    Unless it is to be `complete`, behaviors keep only the keys that the user set.
    """
    data = settings.model_dump(mode="json")
    if not complete:
        behaviors = {"default_settings", "behaviors"}
        data |= settings.model_dump(mode="json", include=behaviors, exclude_unset=True)
    data["checkpoint_settings"] |= dict.fromkeys(_MODES, False)
    return yaml.safe_dump(data, sort_keys=False, allow_unicode=True)


def changes(old: dict[str, Any], new: dict[str, Any]) -> list[str]:
    """List the differences between two `model_dump(mode="json")`, except how the run starts."""
    routine = {f"checkpoint_settings.{key}" for key in (*_MODES, "initialize_from")}
    return [
        f"{key}: {_show(before)} -> {_show(after)}"
        for key, before, after in _differences("", old, new)
        if key not in routine
    ]


def _differences(path: str, old: Any, new: Any) -> Iterator[tuple[str, Any, Any]]:
    if path.endswith(".curriculum") and isinstance(old, list) and isinstance(new, list):
        old, new = dict(enumerate(old)), dict(enumerate(new))
    if isinstance(old, dict) and isinstance(new, dict):
        for key in old | new:
            below = f"{path}.{key}" if path else key
            yield from _differences(below, old.get(key, _ABSENT), new.get(key, _ABSENT))
    elif old != new:
        yield path, old, new


def _show(value: Any) -> str:
    if value is _ABSENT or isinstance(value, dict):
        return "(absent)" if value is _ABSENT else "(set)"
    return value if isinstance(value, str) else json.dumps(value)
