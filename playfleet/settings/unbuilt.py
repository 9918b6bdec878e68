"""What playfleet knows by name and cannot do. Asking for it is an error, never a silent no-op."""

from collections.abc import Iterator
from importlib.metadata import entry_points
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from playfleet.settings.schema import RunSettings

UNBUILT = {
    "--inference": "Assign the run's .onnx model in Unity to watch it play.",
    "--reproducible": "--seed seeds the games and the learner, but timing still varies.",
    "--transport": "Leave it out: Unity games connect through a socket.",
    "--engine": "Use unity, or install a package that registers the engine.",
    "eval": "A run's returns are in its summary.json and episodes/.",
    "compare": "Point TensorBoard at the results folder.",
    "sweep": "Repeat `playfleet train` with --set and another --run-id.",
}


def message(feature: str, value: str = "") -> str:
    name = f"{feature} {value}".strip()
    return f"Not built in this version of playfleet: {name}. {UNBUILT[feature]}"


def asked_for(settings: "RunSettings") -> Iterator[tuple[tuple[str, str], str]]:
    """The key and the message for each such thing in the settings."""
    if settings.checkpoint_settings.inference:
        yield ("checkpoint_settings", "inference"), message("--inference")
    engine = settings.fleet_settings.engine
    if engine != "unity" and engine not in entry_points(group="playfleet.engines").names:
        yield ("fleet_settings", "engine"), message("--engine", engine)
