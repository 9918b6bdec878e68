"""AMD Schola 2.x for Unreal: packaged games and the editor. Parts are imported at first use."""

from __future__ import annotations

from typing import TYPE_CHECKING

from playfleet.core.errors import UsageError

if TYPE_CHECKING:
    from collections.abc import Mapping
    from pathlib import Path

    from playfleet.core.engine import Engine
    from playfleet.core.fragment import Demonstration
    from playfleet.core.policy import Probe, Weights
    from playfleet.engines import EngineKind
    from playfleet.engines.launch import Launch


class Schola:
    def find_build(self, env_path: str) -> Path:
        from playfleet.engines.programs import find_build

        return find_build(env_path)

    def find_linux_build(self, env_path: str) -> Path:
        from playfleet.engines.programs import find_build_for

        return find_build_for("Linux", env_path)

    def start(self, launch: Launch) -> Engine:
        from playfleet.engines.schola.game import start

        return start(launch)

    def export_model(self, weights: Weights, probe: Probe, metadata: Mapping[str, str]) -> bytes:
        from playfleet.engines.adapter import plain_model

        return plain_model(weights, probe, metadata)

    def read_demonstrations(self, path: str) -> list[Demonstration]:
        raise UsageError(
            f"The demonstrations at {path} cannot be used: playfleet reads none for Schola. "
            "Remove behavioral_cloning and gail from the config."
        )


SCHOLA: EngineKind = Schola()
