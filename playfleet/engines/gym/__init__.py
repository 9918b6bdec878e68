"""Gymnasium and PettingZoo environments. Parts are imported at first use."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

from playfleet.engines.gym.naming import locate
from playfleet.engines.plain import PlainKind

if TYPE_CHECKING:
    from playfleet.core.engine import Engine
    from playfleet.engines import EngineKind
    from playfleet.engines.launch import Launch


class Gym(PlainKind):
    def find_build(self, env_path: str) -> Path:
        return Path(locate(env_path, installed_here=True))

    def find_linux_build(self, env_path: str) -> Path:
        return Path(locate(env_path, installed_here=False))

    def start(self, launch: Launch) -> Engine:
        from playfleet.engines.gym.game import start

        return start(launch)


GYM: EngineKind = Gym()
