"""AMD Schola 2.x for Unreal: packaged games and the editor. Parts are imported at first use."""

from __future__ import annotations

from typing import TYPE_CHECKING

from playfleet.engines.plain import PlainKind
from playfleet.engines.unreal.builds import Packaged

if TYPE_CHECKING:
    from playfleet.core.engine import Engine
    from playfleet.engines import EngineKind
    from playfleet.engines.launch import Launch


class Schola(Packaged, PlainKind):
    uses = (
        *("editor_parameters", "image_layouts", "capture_frame_rate"),
        *("base_port", "no_graphics", "no_graphics_monitor"),
    )

    def start(self, launch: Launch) -> Engine:
        from playfleet.engines.schola.game import start

        return start(launch)


SCHOLA: EngineKind = Schola()
