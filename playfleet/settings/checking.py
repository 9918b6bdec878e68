"""Checks a config whole, and says where each fault was written."""

import json
import reprlib
from collections.abc import Iterator
from dataclasses import dataclass
from difflib import get_close_matches
from typing import Any

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from playfleet.core.errors import UsageError
from playfleet.settings import unbuilt
from playfleet.settings.document import find_key
from playfleet.settings.schema import RunSettings
from playfleet.settings.sections import KeyPath, advice, dotted, is_lenient

MOST_SHOWN = 50
_ONE_LESSON = ("curriculum", 0, "value")


@dataclass(frozen=True)
class Config:
    """Unchecked data, and the name of its file."""

    data: dict[str, Any]
    source: str

    def say(self, path: KeyPath, message: str) -> str:
        """`file:line: key.path: message`, about the place where the key was written."""
        path = self._as_written(path)
        steps = self._follow(path)
        keys = [find_key(block, key) for block, key in steps if isinstance(block, dict)]
        if steps and isinstance(steps[-1][0], list):  # A list's item is where its first key is.
            item = steps[-1][0][steps[-1][1]]
            keys += [find_key(item, key) for key in item][:1] if isinstance(item, dict) else []
        where = next((key.where for key in reversed(keys) if key is not None), self.source)
        return f"{where}: {dotted(path)}: {message}"

    def remove(self, path: KeyPath) -> None:
        steps = self._follow(path)
        if len(steps) == len(path):
            block, key = steps[-1]
            del block[key]

    def _as_written(self, path: KeyPath) -> KeyPath:
        """Undo what the schema fills in: inherited keys, and the long form of a parameter."""
        found = len(self._follow(path))
        if path[0] == "behaviors" and 2 <= found < len(path):
            inherited = ("default_settings", *path[2:])
            if len(self._follow(inherited)) + 1 > found:
                return inherited
        if path[0] == "environment_parameters":
            if found == 2 and path[2:5] == _ONE_LESSON:
                return self._as_written((*path[:2], *path[5:]))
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


def check(config: Config, notes: list[str]) -> RunSettings:
    """The settings, or a UsageError that lists every fault."""
    settings, errors = _validate(config)
    dropped = [e["loc"] for e in errors if e["type"] == "extra_forbidden" and is_lenient(e["loc"])]
    for path in dropped:
        notes.append(config.say(path, f"Unknown key, ignored as in ML-Agents. {advice(path)}"))
    for path in dropped:
        config.remove(path)
    if dropped:
        settings, errors = _validate(config)
    faults = [(error["loc"], _explain(error)) for error in errors]
    faults += _run_faults(config.data)
    if faults or settings is None:
        raise UsageError(_report([config.say(path, message) for path, message in faults]))
    notes.extend(config.say(path, message) for path, message in _doubts(settings))
    return settings


def _validate(config: Config) -> tuple[RunSettings | None, list[ErrorDetails]]:
    try:  # Through JSON, so that the settings hold plain keys.
        return RunSettings.model_validate(json.loads(json.dumps(config.data))), []
    except ValidationError as error:
        return None, error.errors()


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
    """What the schema allows and no run can do, judged on whichever blocks are sound."""
    sound: dict[str, Any] = {}
    for name in ("env_settings", "checkpoint_settings", "fleet_settings"):
        block = {name: data.get(name, {})}
        if _validate(Config(block, ""))[0]:
            sound |= block
    settings = RunSettings.model_validate(sound)
    yield from unbuilt.asked_for(settings)
    games = settings.env_settings
    if games.num_envs > 1 and not games.env_path and settings.fleet_settings.engine == "unity":
        cure = "Give a built game with --env, or use 1 for the Editor."
        yield ("env_settings", "num_envs"), f"{games.num_envs} games need env_path. {cure}"
    if settings.fixed_port and settings.fixed_port + games.num_envs > 2**16:
        yield ("env_settings", "base_port"), "The last game's port would be above 65535. Lower it."


def _doubts(settings: RunSettings) -> Iterator[tuple[KeyPath, str]]:
    """What is valid, and probably not what was meant."""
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


def _report(lines: list[str]) -> str:
    # A fault in a block that behaviors share is found once for each of them.
    by_fault: dict[tuple[str, str, str], str] = {}
    for line in lines:
        where, path, message = line.split(": ", 2)
        by_fault.setdefault((where, path.rpartition(".")[2], message), line)
    lines = list(by_fault.values())
    if len(lines) == 1:
        return lines[0]
    more = [f"and {len(lines) - MOST_SHOWN} more."] if len(lines) > MOST_SHOWN else []
    return "\n  ".join([f"The settings have {len(lines)} faults:", *lines[:MOST_SHOWN], *more])
