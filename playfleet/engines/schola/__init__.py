"""AMD Schola 2.x for Unreal: packaged games and the editor. Parts are imported at first use."""

from __future__ import annotations

from typing import TYPE_CHECKING

from playfleet.engines.builds.unreal_package import UnrealPackageKind, has_schola, package_root
from playfleet.engines.plain import PlainKind

if TYPE_CHECKING:
    from pathlib import Path

    from playfleet.core.engine import Engine
    from playfleet.core.policy import Weights
    from playfleet.engines.launch import Launch


class Schola(UnrealPackageKind, PlainKind):
    """The engine for Unreal games that use AMD's Schola plugin."""

    editor_port = 8000
    infers_image_layouts = True
    may_look_like = "unreal"  # a package need not show its plugins
    uses = (
        *("editor_parameters", "image_layouts", "capture_frame_rate"),
        *("base_port", "no_graphics", "no_graphics_monitor"),
    )

    def recognizes_build(self, path: Path) -> bool:
        """Recognize an Unreal package that lists the Schola plugin."""
        root = package_root(path)
        return root is not None and has_schola(root)

    def loaded_by(self, weights: Weights) -> str:
        """Name the plugin's policy that binds the model."""
        return "The NNE policy of Schola 2.x"

    def start(self, launch: Launch) -> Engine:
        """Launch the game unless it is played in the editor, and begin to call it."""
        from playfleet.engines.schola.game import start

        return start(launch, launch.port(self.editor_port))


SCHOLA = Schola()
