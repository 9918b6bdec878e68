"""Godot RL Agents: exported games, projects and the editor. Parts are imported at first use."""

from __future__ import annotations

from typing import TYPE_CHECKING

from playfleet.engines.plain import PlainKind

if TYPE_CHECKING:
    from collections.abc import Mapping
    from pathlib import Path

    from playfleet.core.engine import Engine
    from playfleet.core.policy import ReferenceOutputs, Weights
    from playfleet.core.specs import BehaviorSpec
    from playfleet.engines.launch import Launch


class Godot(PlainKind):
    """The engine for games that use the Godot RL Agents plugin."""

    is_packaged = True
    has_plugin_versions = True
    editor_port = 11008
    uses = ("base_port", "no_graphics", "no_graphics_monitor", "time_scale", "capture_frame_rate")

    def find_build(self, env_path: str) -> Path:
        """Find an exported game, or a project for which Godot is installed."""
        from playfleet.engines.godot.builds import find_build

        return find_build(env_path)

    def find_linux_build(self, env_path: str) -> Path:
        """Find a game that was exported for Linux, or a project."""
        from playfleet.engines.godot.builds import find_linux_build

        return find_linux_build(env_path)

    def recognizes_build(self, path: Path) -> bool:
        """Recognize a project, an exported game with its .pck, or Godot itself."""
        from playfleet.engines.godot.builds import is_godot

        return is_godot(path)

    def recognizes_spec(self, spec: BehaviorSpec) -> bool:
        """Recognize a spec that names a generation of the Godot plugin."""
        from playfleet.engines.godot.plugins import PLUGINS

        return bool(spec.layout) and spec.plugin in PLUGINS

    def start(self, launch: Launch) -> Engine:
        """Listen for the plugin, and launch the game unless it is played in the editor."""
        from playfleet.engines.godot.game import start

        return start(launch, launch.port(self.editor_port))

    def export_model(
        self, weights: Weights, probe: ReferenceOutputs, metadata: Mapping[str, str]
    ) -> bytes:
        """Export the model that the game's generation of the plugin reads."""
        from playfleet.engines.godot.model import export_model

        return export_model(weights, probe, metadata)

    def loaded_by(self, weights: Weights) -> str:
        """Name the generation of the plugin that the model is written for."""
        from playfleet.engines.godot.agents import is_image
        from playfleet.engines.godot.plugins import NEW, OLD
        from playfleet.engines.spaces import Spaces

        spec = weights.spec
        if weights.memory_size or any(map(is_image, Spaces.of(spec).observed)):
            return f"{super().loaded_by(weights)}; Godot's plugin feeds neither memory nor images"
        generations = (spec.plugin or NEW) if spec.actions.branches else f"{OLD} or {NEW}"
        return f"Godot RL Agents, {generations}"

    def check_plugin(self, spec: BehaviorSpec) -> None:
        """Raise UsageError unless `--plugin` names one of the plugin's two generations."""
        from playfleet.engines.godot.plugins import check_plugin

        check_plugin(spec)

    def assumed_plugin(self, spec: BehaviorSpec) -> str | None:
        """Warn if the spec names no plugin and has discrete actions."""
        from playfleet.engines.godot.plugins import assumed_plugin

        return assumed_plugin(spec)


GODOT = Godot()
