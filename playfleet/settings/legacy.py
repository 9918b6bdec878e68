"""Configs from older ML-Agents releases, translated into today's keys before they are checked."""

from collections.abc import Iterator
from typing import Any

from pydantic import TypeAdapter, ValidationError

from playfleet.core.errors import UsageError
from playfleet.settings.behavior import TRAINERS, BehaviorSettings, MemorySettings, NetworkSettings
from playfleet.settings.document import Key, find_key
from playfleet.settings.schema import RunSettings
from playfleet.settings.values import Flag, Positive

Data = dict[str, Any]

_HYPERPARAMETERS = {key for block in TRAINERS.values() for key in block.model_fields}
_FLAT_ONLY = {"trainer", "use_recurrent", *_HYPERPARAMETERS, *NetworkSettings.model_fields}
_RETIRED = {"framework", "output_path", "summary_path", "model_path"}


def translate(data: Data, source: str, notes: list[str]) -> Data:
    """Rewrite any old format in `data` to today's, and add a note for each change."""
    if _is_flat(data):
        data = _from_flat(data, source, notes)
    _drop_retired(data, notes)
    parameters = dict(_curricula(data, notes)) | dict(_samplers(data, notes))
    current = data.get("environment_parameters") or {}
    if parameters and isinstance(current, dict):
        for name in parameters.keys() & current.keys():
            notes.append(f"{source}: {name} is under environment_parameters too, which counts.")
        data["environment_parameters"] = parameters | current
    return data


def _where(block: Data, name: str) -> str:
    key = find_key(block, name)
    return key.where if key is not None else "config"


def _move(old: Data, name: str, new: Data, new_name: str | None = None) -> None:
    if name in old:
        key = Key.at(_where(old, name), new_name or name)
        new[key] = old.pop(name)


def _take(block: Data, name: str, kind: Any, default: Any) -> Any:
    """Remove and read a value that steers the translation."""
    where = _where(block, name)
    try:
        return TypeAdapter(kind).validate_python(block.pop(name, default))
    except ValidationError as error:
        raise UsageError(f"{where}: {name}: {error.errors()[0]['msg']}.") from error


def _drop_retired(data: Data, notes: list[str]) -> None:
    top = _blocks(data)
    behaviors = [top.get("default_settings", {}), *_blocks(top.get("behaviors")).values()]
    blocks = [(behavior, _RETIRED) for behavior in behaviors]
    for block, retired in [*blocks, (top.get("checkpoint_settings", {}), {"lesson"})]:
        for key in sorted(retired.intersection(block)):
            notes.append(f"{_where(block, key)}: {key} no longer exists, and was dropped.")
            del block[key]


def _blocks(value: Any) -> dict[str, Data]:
    items = value.items() if isinstance(value, dict) else []
    return {name: block for name, block in items if isinstance(block, dict)}


# Up to 0.16: behaviors at the top level, with all their keys side by side.


def _is_flat(data: Data) -> bool:
    blocks = [block for key, block in _blocks(data).items() if key not in RunSettings.model_fields]
    modern = any("trainer_type" in block or "hyperparameters" in block for block in blocks)
    flat = "default" in _blocks(data) or any(_FLAT_ONLY & block.keys() for block in blocks)
    return flat and not modern and not {"behaviors", "default_settings"} & data.keys()


def _from_flat(data: Data, source: str, notes: list[str]) -> Data:
    notes.append(
        f"{source}: translated from the flat format of ML-Agents 0.16 and older: `trainer` became "
        "trainer_type, `default` became default_settings, and the other keys moved into "
        "hyperparameters and network_settings. Up to 0.13, max_steps and summary_freq counted "
        "steps of the whole scene; for a file that old, multiply them by the number of agents."
    )
    default = _blocks(data).get("default", {})
    new: Data = {"behaviors": {}, "fleet_settings": {"inherit_defaults": False}}
    for name, block in data.items():
        if name in RunSettings.model_fields or not isinstance(block, dict | None):
            new[name] = block
        elif name == "default":
            new["default_settings"] = _behavior(dict(default), notes)
        else:  # A shallow merge: a behavior's reward_signals replace the default's whole.
            inherited = {key: value for key, value in default.items() if key not in (block or {})}
            new["behaviors"][name] = _behavior(inherited | (block or {}), notes)
    return new


def _behavior(old: Data, notes: list[str]) -> Data:
    new: Data = {}
    _move(old, "trainer", new, "trainer_type")
    trainer = str(new.get("trainer_type", "ppo")).lower()
    if trainer not in TRAINERS:
        return new  # The schema refuses it by name.
    _move(old, "pretraining", old, "behavioral_cloning")
    if trainer == "sac":
        _update_ratio(old, notes)
    if "reward_signals" not in old:
        new["reward_signals"] = _signals(old)
    if isinstance(self_play := old.get("self_play"), dict):
        ratio = "play_against_latest_model_ratio"
        _move(self_play, "play_against_current_self_ratio", self_play, ratio)
    memory, recurrent = _gather(old, MemorySettings), _take(old, "use_recurrent", Flag, False)
    new["hyperparameters"] = _gather(old, TRAINERS[trainer])
    new["network_settings"] = _gather(old, NetworkSettings)
    new["network_settings"]["memory"] = memory if recurrent else None
    new |= _gather(old, BehaviorSettings)
    for key in old:
        notes.append(f"{_where(old, key)}: {key} has no effect here, with {trainer}; dropped.")
    return new


def _gather(old: Data, block: Any) -> Data:
    return {key: old.pop(key) for key in list(old) if key in block.model_fields}


def _signals(old: Data) -> Data:
    """Up to 0.8, the discount and curiosity were keys of the behavior."""
    extrinsic: Data = {}
    _move(old, "gamma", extrinsic)
    curiosity = dict(extrinsic)
    _move(old, "curiosity_strength", curiosity, "strength")
    _move(old, "curiosity_enc_size", curiosity, "encoding_size")
    curious = _take(old, "use_curiosity", Flag, False)
    return {"extrinsic": extrinsic} | ({"curiosity": curiosity} if curious else {})


def _update_ratio(old: Data, notes: list[str]) -> None:
    present = [key for key in ("train_interval", "num_update") if key in old]
    if present and "steps_per_update" not in old:
        where = _where(old, present[0])
        ratio = _take(old, "train_interval", Positive, 1) / _take(old, "num_update", Positive, 1)
        old[Key.at(where, "steps_per_update")] = ratio
        notes.append(
            f"{where}: train_interval / num_update became steps_per_update: {ratio:g}. "
            "For the old pace, multiply it by the number of agents in the scene."
        )


# 0.17 and 0.18: curricula and samplers in top-level blocks of their own.


def _old_block(data: Data, name: str, notes: list[str]) -> dict[str, Data]:
    where, block = _where(data, name), data.pop(name, None)
    if block is None:
        return {}
    if isinstance(block, dict) and "resampling-interval" in block:
        notes.append(f"{where}: resampling-interval was dropped; the game samples at each read.")
        del block["resampling-interval"]
    if _blocks(block) != block:
        raise UsageError(
            f"{where}: {name} is not in the format of ML-Agents 0.17, a block for each name. "
            "Today it belongs under environment_parameters.NAME."
        )
    notes.append(f"{where}: {name} was translated into environment_parameters.")
    return _blocks(block)


def _curricula(data: Data, notes: list[str]) -> Iterator[tuple[str, Data]]:
    curricula = _old_block(data, "curriculum", notes)
    for behavior, old in curricula.items():
        where = f"{_where(curricula, behavior)}: curriculum.{behavior}"
        thresholds, parameters = old.pop("thresholds", None), old.pop("parameters", None)
        if not isinstance(thresholds, list) or not isinstance(parameters, dict):
            raise UsageError(f"{where}: needs a list of thresholds and a block of parameters.")
        criteria = {"behavior": behavior, "min_lesson_length": 1, "signal_smoothing": False} | old
        ends = [*(criteria | {"threshold": threshold} for threshold in thresholds), None]
        for name, values in parameters.items():
            if not isinstance(values, list) or len(values) != len(ends):
                raise UsageError(
                    f"{where}: {len(thresholds)} thresholds need {len(ends)} values of {name}."
                )
            lessons = [
                {"name": f"Lesson{index}", "value": value, "completion_criteria": end}
                for index, (value, end) in enumerate(zip(values, ends, strict=True))
            ]
            yield name, {"curriculum": lessons}


def _samplers(data: Data, notes: list[str]) -> Iterator[tuple[str, Data]]:
    for name, old in _old_block(data, "parameter_randomization", notes).items():
        if "sampler-type" not in old:
            yield name, old
            continue
        if old["sampler-type"] == "multirange_uniform":
            old["sampler-type"] = "multirangeuniform"
        new: Data = {"sampler_parameters": old}
        _move(old, "sampler-type", new, "sampler_type")
        yield name, new
