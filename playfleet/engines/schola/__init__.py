"""AMD Schola 2.x for Unreal: packaged games and the editor. Parts are imported at first use."""

from __future__ import annotations

from typing import TYPE_CHECKING

from playfleet.engines.plain import PlainKind

if TYPE_CHECKING:
    from pathlib import Path

    from playfleet.core.engine import Engine
    from playfleet.engines import EngineKind
    from playfleet.engines.launch import Launch


class Schola(PlainKind):
    def find_build(self, env_path: str) -> Path:
        from playfleet.engines.unreal.builds import find_build

        return find_build(env_path)

    def find_linux_build(self, env_path: str) -> Path:
        from playfleet.engines.unreal.builds import find_build_for

        return find_build_for("Linux", env_path)

    def start(self, launch: Launch) -> Engine:
        from playfleet.engines.schola.game import start

        return start(launch)


SCHOLA: EngineKind = Schola()
