"""Loads a checkpoint into an algorithm: all of it for a resume, and otherwise what fits."""

import re
from collections.abc import Iterable, Mapping, Sequence

import torch
from torch import Tensor, nn

from playfleet.core.errors import PlayfleetError
from playfleet.core.specs import SensorSpec
from playfleet.learning.backend.adam import Adam
from playfleet.learning.reward_statistics import Regret, RewardMoments
from playfleet.learning.state.format import POLICY_PREFIX, LearnerCheckpoint
from playfleet.policy.header import Header
from playfleet.policy.layers import Dense, TwinDense
from playfleet.policy.models import Model

_SENSOR = re.compile(r"(?<=sensors\.)\d+")
_OF_CRITICS = re.compile(r"model\.(?!policy\.)|signals\.unit$|has_values$")


def columns_of(module: nn.Module) -> dict[str, dict[str, int]]:
    """Map each weight that reads several inputs to their labels and widths, for the header."""
    return {
        f"{name}.weight": layer.columns
        for name, layer in module.named_modules()
        if isinstance(layer, Dense | TwinDense) and layer.columns
    }


def adopt_critics(model: Model, current: Header, saved: LearnerCheckpoint) -> None:
    """Make the model's critics mean what the checkpoint's do, or else leave those out.

    Critics of another trainer or width, or with and without target networks, do not mix.
    """
    header = saved.header
    ours = current.trainer_type, current.target_networks
    biases = {f"model.{name}": b for name, b in model.state_dict().items() if "bias" in name}
    resized = any(
        saved.tensors.get(name, bias).shape != bias.shape
        for name, bias in biases.items()
        if _OF_CRITICS.match(name)
    )
    if resized or (header.trainer_type, header.target_networks) != ours:
        for name in [name for name in saved.tensors if _OF_CRITICS.match(name)]:
            del saved.tensors[name]
            header.columns.pop(name, None)
    elif not header.normalized_critics:
        if model.normalized_critics:
            model.use_plain_critics()
        saved.tensors.update({"signals.unit": torch.ones(()), "has_values": torch.tensor(False)})


def forget_rewards(module: nn.Module) -> None:
    """Measure the rewards anew, as those of another game."""
    for part in module.modules():
        if isinstance(part, RewardMoments | Regret):
            part.clear()


def resume(module: nn.Module, current: Header, saved: LearnerCheckpoint, source: str) -> list[str]:
    """Load everything. Parts that the settings have added since start fresh, with a notice."""
    _check_same_game(current, saved.header, source)
    state = module.state_dict()
    fresh = [name for name in state if not _copy(state[name], saved.tensors.get(name))]
    if any(name.startswith(POLICY_PREFIX) for name in fresh):
        raise PlayfleetError(f"{source} lacks a part of its policy. Use another checkpoint.")
    moments = _optimizer_state(module)
    fresh = [name for name in fresh if name not in moments]
    return [f"{current.spec.name}: new since the checkpoint: {_layers(fresh)}."] if fresh else []


def initialize(
    module: nn.Module, current: Header, saved: LearnerCheckpoint, source: str
) -> list[str]:
    """Load the weights and normalizers that fit, wherever their sensors have moved."""
    places = _match_sensors(saved.header.spec.sensors, current.spec.sensors)

    def moved(name: str) -> str:
        return _SENSOR.sub(lambda index: str(places.get(int(index[0]), f"gone{index[0]}")), name)

    tensors = {moved(name): tensor for name, tensor in saved.tensors.items()}
    columns = {
        moved(name): {moved(label): size for label, size in layout.items()}
        for name, layout in saved.header.columns.items()
    }
    skipped = _optimizer_state(module)
    fresh: list[str] = []
    loaded: list[str] = []
    for name, tensor in module.state_dict().items():
        if name in skipped:
            continue
        if name in columns and name in current.columns:
            fits = _copy_columns(tensor, current.columns[name], tensors[name], columns[name])
        else:
            fits = _copy(tensor, tensors.get(name))
        (loaded if fits else fresh).append(name)

    behavior = current.spec.name
    if not any(name.startswith(POLICY_PREFIX) for name in loaded):
        return [f"{behavior}: no part of the policy in {source} fits, so it starts fresh."]
    notices = [f"{behavior}: starts from the weights in {source}."]
    notices += [
        f"{behavior}: sensor {index} ('{sensor.name}') is new, and its weights start fresh."
        for index, sensor in enumerate(current.spec.sensors)
        if index not in places.values()
    ]
    if fresh:
        notices.append(f"{behavior}: these do not fit, and start fresh: {_layers(fresh)}.")
    return notices


def without_optimizers(module: nn.Module, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Drop the optimizers' tensors, which leaves about a third of the size."""
    skipped = _optimizer_state(module)
    return {name: tensor for name, tensor in tensors.items() if name not in skipped}


def _check_same_game(current: Header, saved: Header, source: str) -> None:
    if not current.spec.fits(saved.spec):
        raise PlayfleetError(
            f"{current.spec.name}: the game has {current.spec.describe()}, and {source} has "
            f"{saved.spec.describe()}. Use the build that it was trained with, "
            "or start a new run from its weights with --initialize-from."
        )


def _match_sensors(old: Sequence[SensorSpec], new: Sequence[SensorSpec]) -> dict[int, int]:
    """Map old sensor indices to new: by name and shape, and then the rest by shape, in order."""
    places: dict[int, int] = {}
    for by_name in (True, False):
        for index, sensor in enumerate(old):
            candidates = [
                place
                for place, other in enumerate(new)
                if place not in places.values()
                and other.shape == sensor.shape
                and (other.name == sensor.name or not by_name)
            ]
            if candidates and index not in places:
                places[index] = candidates[0]
    return places


def _copy(target: Tensor, source: Tensor | None) -> bool:
    if source is None or source.shape != target.shape:
        return False
    target.copy_(source)
    return True


def _copy_columns(
    target: Tensor, layout: Mapping[str, int], source: Tensor, source_layout: Mapping[str, int]
) -> bool:
    """Copy input columns by label. New ones start at zero, so the output is at first the same."""
    blocks = dict(zip(source_layout, source.split(list(source_layout.values()), -1), strict=True))
    targets = dict(zip(layout, target.split(list(layout.values()), -1), strict=True))
    copied = [label for label in layout if _copy(targets[label], blocks.get(label))]
    if copied:
        for label in layout.keys() - copied:
            targets[label].zero_()
    return bool(copied)


def _optimizer_state(module: nn.Module) -> set[str]:
    """Name the running moments that only training needs, and that can start anew."""
    kinds = Adam, RewardMoments, Regret
    parts = [(name, part) for name, part in module.named_modules() if isinstance(part, kinds)]
    return {f"{name}.{key}" for name, part in parts for key in part.state_dict()}


def _layers(tensor_names: Iterable[str]) -> str:
    """List these tensors' layers for a message: the first eight, since there can be hundreds."""
    paths = (re.sub(r"^model\.|\.(weight|bias)$", "", name) for name in tensor_names)
    layers = list(dict.fromkeys(paths))
    return ", ".join(layers[:8]) + (f" and {len(layers) - 8} more" if len(layers) > 8 else "")
