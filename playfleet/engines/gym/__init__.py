"""Gymnasium and PettingZoo environments. Parts are imported at first use."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

from playfleet.core.errors import UsageError
from playfleet.engines.gym.naming import locate

if TYPE_CHECKING:
    from collections.abc import Mapping

    from playfleet.core.engine import Engine
    from playfleet.core.fragment import Demonstration
    from playfleet.core.policy import Probe, Weights
    from playfleet.engines import EngineKind
    from playfleet.engines.launch import Launch


class Gym:
    def find_build(self, env_path: str) -> Path:
        return Path(locate(env_path, installed_here=True))

    def find_linux_build(self, env_path: str) -> Path:
        return Path(locate(env_path, installed_here=False))

    def start(self, launch: Launch) -> Engine:
        from playfleet.engines.gym.game import start

        return start(launch)

    def export_model(self, weights: Weights, probe: Probe, metadata: Mapping[str, str]) -> bytes:
        from playfleet.engines.adapter import plain_model

        return plain_model(weights, probe, metadata)

    def read_demonstrations(self, path: str) -> list[Demonstration]:
        raise UsageError(
            f"Gymnasium environments have no demonstration files, so {path} cannot be used. "
            "Remove behavioral_cloning and gail from the config."
        )


GYM: EngineKind = Gym()
