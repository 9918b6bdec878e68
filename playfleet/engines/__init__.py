"""The game engines that playfleet trains on, and the kit for adding another.

The modules at this level are the public kit, which docs/adding-an-engine.md describes. Each
engine has a folder of its own, and declares what is particular to it as a `base.BaseKind`.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Protocol

from playfleet.core import registry
from playfleet.engines.base import BaseKind, with_defaults

if TYPE_CHECKING:
    from collections.abc import Mapping
    from pathlib import Path

    from playfleet.core.engine import Engine
    from playfleet.core.fragment import Demonstration
    from playfleet.core.policy import ReferenceOutputs, Weights
    from playfleet.engines.launch import Launch
    from playfleet.settings.schema import RunSettings

__all__ = [
    "PLAIN_ENGINE",
    "EngineKind",
    "built_in_kinds",
    "engine_kind",
    "is_packaged",
    "runs_in_worker",
    "samples_actions",
]

# If two of them recognize the same `--env`, the first wins.
_BUILT_IN = {
    "gym": "playfleet.engines.gym:GYM",
    "godot": "playfleet.engines.godot:GODOT",
    "schola": "playfleet.engines.schola:SCHOLA",
    "unreal": "playfleet.engines.unreal:UNREAL",
    "unity": "playfleet.engines.unity:UNITY",
}

PLAIN_ENGINE = "gym"
"""Exports a checkpoint that lies outside any run, if no engine recognizes its spec."""


class EngineKind(Protocol):
    """The methods that every engine has. `base.BaseKind` lists the optional members."""

    def find_build(self, env_path: str) -> Path:
        """Return the absolute path of the program that `--env` names. Raises UsageError."""

    def find_linux_build(self, env_path: str) -> Path:
        """Like `find_build`, for a cluster's Linux nodes. The program needs no run bit."""

    def start(self, launch: Launch) -> Engine:
        """Listen, launch the game and return at once. Raises EngineGone if that fails."""

    def export_model(
        self, weights: Weights, probe: ReferenceOutputs, metadata: Mapping[str, str]
    ) -> bytes:
        """Return the ONNX file that its games load, checked against the reference outputs."""

    def read_demonstrations(self, path: str) -> list[Demonstration]:
        """Read the recordings in a file or a folder. Raises UsageError."""


def engine_kind(name: str) -> BaseKind:
    """Load a built-in engine, or one from another package's `playfleet.engines` entry point."""
    return with_defaults(registry.load("engines", name, _BUILT_IN))


def built_in_kinds() -> dict[str, BaseKind]:
    """Load the built-in engines, by name. This imports none of their heavy dependencies."""
    return {name: engine_kind(name) for name in _BUILT_IN}


def is_packaged(engine: str) -> bool:
    """Whether the engine's games are builds, which run as programs of their own."""
    return engine_kind(engine).is_packaged


def runs_in_worker(settings: RunSettings) -> bool:
    """Whether the user has asked for the game's code to run in the worker's own process."""
    return engine_kind(settings.fleet_settings.engine).runs_in_worker(settings)


def samples_actions(engine: str) -> bool:
    """Whether the engine's games sample a model's actions, and do not take the most likely."""
    return bool(engine_kind(engine).samples_actions)
