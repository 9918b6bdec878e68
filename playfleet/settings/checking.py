"""Validates a whole config, and reports each fault with the file and line of its key."""

import json
import reprlib
from collections.abc import Iterator
from dataclasses import dataclass
from difflib import get_close_matches
from typing import Any

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from playfleet.core.errors import UsageError
from playfleet.settings.document import find_key
from playfleet.settings.schema import RunSettings
from playfleet.settings.sections import KeyPath, advice, dotted, is_lenient

MAX_FAULTS = 200  # Finding a near match takes a millisecond, and a wrong file has thousands.
_ONE_LESSON = ("curriculum", 0, "value")


@dataclass(frozen=True)
class ConfigDocument:
    """A config's unvalidated data, and the name of its file."""

    data: dict[str, Any]
    source: str

    def format_message(self, path: KeyPath, message: str) -> str:
        """Return `file:line: key.path: message`, for the place where the key was written."""
        path = self._short_form(path)
        return f"{self.where(path)}: {dotted(path)}: {message}"

    def where(self, path: KeyPath) -> str:
        """Return the `file:line` or the flag of the path's deepest key that was written."""
        where = self.source
        for container, key in self._follow(path):
            if isinstance(container, list):  # An item is where its first key is.
                container = container[key]
                key = next(iter(_keys(container)), None)
            if isinstance(container, dict) and (written := find_key(container, key)) is not None:
                where = written.where
        return where

    def owner(self, path: KeyPath) -> KeyPath:
        """Return the path in `default_settings` if the key was inherited, and otherwise `path`."""
        if path[0] != "behaviors" or len(path) < 3:
            return path
        inherited = ("default_settings", *path[2:])
        own, default = len(self._follow(path)) - 2, len(self._follow(inherited)) - 1
        copied = own == default > 0 and self.where(path) == self.where(inherited)  # by a flat file
        return inherited if default > own or copied else path

    def remove(self, path: KeyPath) -> None:
        """Delete the key at this path from the data."""
        block, key = self._follow(path)[-1]
        del block[key]

    def _short_form(self, path: KeyPath) -> KeyPath:
        """Strip the curriculum and the sampler that the schema puts around a plain parameter."""
        found = len(self._follow(path))
        if path[0] == "environment_parameters":
            if found == 2 and path[2:5] == _ONE_LESSON:
                return self._short_form((*path[:2], *path[5:]))
            if path[found:] == ("sampler_parameters", "value"):
                return path[:found]
        return path

    def _follow(self, path: KeyPath) -> list[tuple[Any, Any]]:
        """Each container on the way with the key taken from it, as far as the path exists."""
        steps, value = [], self.data
        for key in path:
            if key not in _keys(value):
                break
            steps.append((value, key))
            value = value[key]  # type: ignore[index]
        return steps


def _keys(value: Any) -> Any:
    return range(len(value)) if isinstance(value, list) else value if type(value) is dict else ()


def check(config: ConfigDocument, notes: list[str]) -> RunSettings:
    """Return the validated settings, or raise a UsageError that lists every fault."""
    settings, errors = _validate(config)
    if dropped := _ignorable_keys(config, errors):
        for path in dropped:
            notes.append(
                config.format_message(path, f"Unknown key, ignored as in ML-Agents. {advice(path)}")
            )
            config.remove(path)
        settings, errors = _validate(config)
    faults = [(error["loc"], _explain(error)) for error in errors[:MAX_FAULTS]]
    faults += _run_faults(config.data)
    if faults or settings is None:
        lines = [config.format_message(path, message) for path, message in faults]
        raise UsageError(_report(lines, complete=len(errors) <= MAX_FAULTS))
    notes.extend(config.format_message(path, message) for path, message in _warnings(settings))
    return settings


def _validate(config: ConfigDocument) -> tuple[RunSettings | None, list[ErrorDetails]]:
    try:  # Through JSON, so that the settings hold plain keys.
        return RunSettings.model_validate(json.loads(json.dumps(config.data))), []
    except ValidationError as error:
        errors = error.errors()
    for details in errors[:MAX_FAULTS]:
        details["loc"] = config.owner(details["loc"])
    return None, errors


def _ignorable_keys(config: ConfigDocument, errors: list[ErrorDetails]) -> list[KeyPath]:
    """List the unknown keys that ML-Agents ignores in a file. Those from --set never count."""
    errors = errors[:MAX_FAULTS]
    unknown = dict.fromkeys(error["loc"] for error in errors if error["type"] == "extra_forbidden")
    return [path for path in unknown if is_lenient(path) and config.where(path) != "--set"]


def _explain(error: ErrorDetails) -> str:
    kind, value = error["type"], error["input"]
    if kind == "refused":
        return error["msg"]
    if kind == "missing":
        return "This key is required. Add it."
    if kind == "extra_forbidden":
        if len(error["loc"]) == 1 and {"trainer_type", "hyperparameters"} & {*_keys(value)}:
            return "Unknown key. If it is a behavior, indent it under `behaviors:`."
        return f"Unknown key. {advice(error['loc'])}"
    wanted = error["msg"].replace("Input should", "It should").split(", unable to")[0]
    if kind in ("model_type", "dict_type"):
        wanted = "It should be a block of keys, indented below it"
    return f"{wanted}. Found {'nothing' if value is None else reprlib.repr(value)}."


def _run_faults(data: dict[str, Any]) -> Iterator[tuple[KeyPath, str]]:
    """Yield combinations that the schema allows but no run can use, from the valid blocks."""
    valid: dict[str, Any] = {}
    for name in ("env_settings", "checkpoint_settings", "fleet_settings"):
        block = {name: data.get(name, {})}
        if _validate(ConfigDocument(block, ""))[0]:
            valid |= block
    settings = RunSettings.model_validate(valid)
    games = settings.env_settings
    if games.num_envs > 1 and not games.env_path:
        cure = "Give a built game with --env, or use 1 for the Editor."
        yield ("env_settings", "num_envs"), f"{games.num_envs} games need env_path. {cure}"
    if settings.fixed_port and settings.fixed_port + games.num_envs > 2**16:
        yield ("env_settings", "base_port"), "The last game's port would be above 65535. Lower it."


def _warnings(settings: RunSettings) -> Iterator[tuple[KeyPath, str]]:
    """Yield settings that are valid, but probably not what was meant."""
    defaults = settings.default_settings
    if defaults and settings.fleet_settings.inherit_defaults:
        for name, behavior in settings.behaviors.items():
            if (behavior.trainer_type == "sac") != (defaults.trainer_type == "sac"):
                message = f"It inherits no hyperparameters from {defaults.trainer_type} defaults."
                yield ("behaviors", name, "trainer_type"), message
    for name, parameter in (settings.environment_parameters or {}).items():
        for index, lesson in enumerate(parameter.curriculum):
            path = ("environment_parameters", name, "curriculum", index, "completion_criteria")
            if lesson.completion_criteria is None:
                continue
            watched = lesson.completion_criteria.behavior
            if lesson is parameter.curriculum[-1]:
                yield path, "Ignored, since the last lesson never ends."
            elif settings.behaviors and not defaults and watched not in settings.behaviors:
                near = get_close_matches(watched, settings.behaviors, n=1, cutoff=0)[0]
                message = f"'{watched}' is not under behaviors, so this lesson would never end."
                yield (*path, "behavior"), f"{message} Did you mean '{near}'?"


def _report(lines: list[str], complete: bool) -> str:
    lines = list(dict.fromkeys(lines))  # A fault in the defaults is found for each behavior too.
    if len(lines) == 1:
        return lines[0]
    count = len(lines) if complete else f"more than these {len(lines)}"
    return "\n  ".join([f"The settings have {count} faults:", *lines])
