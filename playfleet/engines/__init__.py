"""The games that we can train, and what launching, watching and replaying them have in common."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Protocol, cast, runtime_checkable

from playfleet.core import registry

if TYPE_CHECKING:
    from collections.abc import Mapping
    from pathlib import Path

    from playfleet.core.collector import BatchCollector
    from playfleet.core.engine import Engine
    from playfleet.core.fragment import Demonstration
    from playfleet.core.policy import ReferenceOutputs, Weights
    from playfleet.engines.launch import Launch
    from playfleet.settings.schema import RunSettings

__all__ = [
    "PACKAGED",
    "EngineKind",
    "SelfActing",
    "engine_kind",
    "is_packaged",
    "runs_in_worker",
    "samples_actions",
]

_BUILT_IN = {
    "unity": "playfleet.engines.unity:UNITY",
    "unreal": "playfleet.engines.unreal:UNREAL",
    "schola": "playfleet.engines.schola:SCHOLA",
    "godot": "playfleet.engines.godot:GODOT",
    "gym": "playfleet.engines.gym:GYM",
}
# Their games are builds, which run as programs of their own. Another engine's may be any code.
PACKAGED = ("unity", "unreal", "schola", "godot")


class EngineKind(Protocol):
    """All that is particular to one game engine."""

    def find_build(self, env_path: str) -> Path:
        """The absolute path of the program that `--env` means. Raises UsageError."""

    def find_linux_build(self, env_path: str) -> Path:
        """The same for a cluster's nodes, whatever this machine is. It needs no run bit."""

    def start(self, launch: Launch) -> Engine:
        """Listen, launch and return at once. Raises EngineGone if either cannot be done."""

    def export_model(
        self, weights: Weights, probe: ReferenceOutputs, metadata: Mapping[str, str]
    ) -> bytes:
        """The file that this engine loads, checked against the probe."""

    def read_demonstrations(self, path: str) -> list[Demonstration]:
        """The recordings in a file or a folder. Raises UsageError."""


@runtime_checkable
class ExternalActing(Protocol):
    """What an EngineKind adds if its games run their own networks, and so cannot be stepped."""

    def check(self, settings: RunSettings) -> None:
        """Raise UsageError for settings that such a game cannot train with."""

    def collector(self, index: int, serial: int) -> BatchCollector[Any]:
        """`serial` is distinct for every worker of a fleet."""

    def connect(self, launch: Launch) -> Any:
        """In place of `start`: what that collector attaches. Raises EngineGone."""

    def model_files(self, weights: Weights) -> dict[str, bytes]:
        """In place of `export_model`: the files that the game loads, by how their names end."""

    def read_model(self, path: Path) -> bytes | None:
        """Those files as a `Weights.graph`, or None if `path` names none. Raises UsageError."""


def engine_kind(name: str) -> EngineKind:
    """One of our own, or one from another package's `playfleet.engines` entry point."""
    return cast(EngineKind, registry.load("engines", name, _BUILT_IN))


def is_packaged(engine: str) -> bool:
    """Whether its games are builds, which run as programs of their own."""
    return engine in PACKAGED


def runs_in_worker(settings: RunSettings) -> bool:
    """Whether the game's code runs inside the rollout worker's own process."""
    return settings.fleet_settings.engine == "gym" and bool(settings.fleet_settings.in_process)


def samples_actions(engine: str) -> bool:
    """Whether its games draw a model's actions at random, and do not take the best one.

    An EngineKind says so with `samples_actions = True`. A plain model gives only the best.
    """
    return bool(getattr(engine_kind(engine), "samples_actions", False))
