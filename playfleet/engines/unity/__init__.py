"""Unity ML-Agents: built players and the Editor. Each part is imported when it is first used."""

from __future__ import annotations

from typing import TYPE_CHECKING

from playfleet.engines.base import BaseKind

if TYPE_CHECKING:
    from collections.abc import Mapping
    from pathlib import Path

    from playfleet.core.engine import Engine
    from playfleet.core.fragment import Demonstration
    from playfleet.core.policy import ReferenceOutputs, Weights
    from playfleet.core.specs import BehaviorSpec
    from playfleet.engines.launch import Launch


class Unity(BaseKind):
    """The engine for games that use Unity's ML-Agents package."""

    is_packaged = True
    reports_own_faults = True
    has_plugin_versions = True
    editor_port = 5004
    samples_actions = True
    uses = (
        *("self_play", "samplers", "editor_parameters", "side_channels", "listen_host"),
        *("base_port", "no_graphics", "no_graphics_monitor", "num_areas", "width", "height"),
        *("quality_level", "time_scale", "target_frame_rate", "capture_frame_rate"),
    )

    def find_build(self, env_path: str) -> Path:
        """Find the player for this system, given its path or its folder."""
        from playfleet.engines.builds.programs import find_build

        return find_build(env_path)

    def find_linux_build(self, env_path: str) -> Path:
        """Find the Linux player, given its path or its folder."""
        from playfleet.engines.builds.programs import find_build_for

        return find_build_for("Linux", env_path)

    def recognizes_spec(self, spec: BehaviorSpec) -> bool:
        """Recognize a spec without a layout, since other engines make theirs from `Spaces`."""
        return not spec.layout

    def start(self, launch: Launch) -> Engine:
        """Listen, and launch the player unless the game is played in the Editor."""
        from playfleet.engines.unity.engine import UnityEngine

        return UnityEngine(launch, launch.port(self.editor_port))

    def export_model(
        self, weights: Weights, probe: ReferenceOutputs, metadata: Mapping[str, str]
    ) -> bytes:
        """Export the model that the game's version of ML-Agents loads."""
        from playfleet.engines.unity.model import export_model

        return export_model(weights, probe, metadata)

    def loaded_by(self, weights: Weights) -> str:
        """Name the versions of ML-Agents that the model is written for."""
        from playfleet.engines.unity.packages import Package

        return f"Unity ML-Agents {Package.to_export_for(weights.spec).reading_alike}"

    def check_plugin(self, spec: BehaviorSpec) -> None:
        """Raise UsageError unless that version of ML-Agents can run the model."""
        from playfleet.engines.unity.packages import check_plugin

        check_plugin(spec)

    def assumed_plugin(self, spec: BehaviorSpec) -> str | None:
        """Warn if the spec names no version of ML-Agents, and has a BufferSensor."""
        from playfleet.engines.unity.packages import assumed_plugin

        return assumed_plugin(spec)

    def read_demonstrations(self, path: str) -> list[Demonstration]:
        """Read a .demo file, or each usable one in a folder."""
        from playfleet.engines.unity.demonstrations import read_demonstrations

        return read_demonstrations(path)


UNITY = Unity()
