"""Gymnasium and PettingZoo environments. Parts are imported at first use."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

from playfleet.engines.gym.naming import is_factory_file, is_reference, locate
from playfleet.engines.plain import PlainKind

if TYPE_CHECKING:
    from collections.abc import Mapping

    from playfleet.core.engine import Engine
    from playfleet.core.policy import ReferenceOutputs, Weights
    from playfleet.engines.launch import Launch
    from playfleet.settings.schema import RunSettings


class Gym(PlainKind):
    """The engine for Gymnasium and PettingZoo environments."""

    renders = False
    infers_image_layouts = True
    default_num_areas = 8  # copies of the environment in each engine
    uses = (
        *("self_play", "samplers", "editor_parameters", "teams", "image_layouts"),
        *("in_process", "autoreset", "num_areas", "no_graphics", "no_graphics_monitor"),
    )

    def find_build(self, env_path: str) -> Path:
        """Check that the id, module or file exists here, without running the user's code."""
        return Path(locate(env_path, installed_here=True))

    def find_linux_build(self, env_path: str) -> Path:
        """Like `find_build`, but ids and modules need only be installed on the nodes."""
        return Path(locate(env_path, installed_here=False))

    def game_within_files(self, env_path: str) -> str:
        """Return the factory of `file.py:factory`, or the id of `module:Id-v0`."""
        return env_path.rpartition(":")[2]

    def recognizes_build(self, path: Path) -> bool:
        """Recognize a Python file. `find_build` then asks for the name of its factory."""
        return is_factory_file(path)

    def recognizes_name(self, env_path: str) -> bool:
        """Recognize an id with a version, and `module:factory`."""
        return is_reference(env_path)

    def runs_in_worker(self, settings: RunSettings) -> bool:
        """Whether `in_process` is set to true."""
        return bool(settings.fleet_settings.in_process)

    def start(self, launch: Launch) -> Engine:
        """Start the environments, in the worker or in a process of their own."""
        from playfleet.engines.gym.game import start

        return start(launch)

    def export_model(
        self, weights: Weights, probe: ReferenceOutputs, metadata: Mapping[str, str]
    ) -> bytes:
        """Export a plain model.

        playfleet 0.1.0 obeyed action masks for a single branch, and did not store whether the game
        sent any. So such a checkpoint, known by its lack of action types, gets an optional mask
        input.
        """
        from playfleet.engines.export.adapter import plain_model
        from playfleet.engines.spaces import Spaces

        unrecorded = not any(head.leaf.dtype for head in Spaces.of(weights.spec).heads)
        optional_mask = unrecorded and len(weights.spec.actions.branches) == 1
        return plain_model(weights, probe, metadata, optional_mask=optional_mask)


GYM = Gym()
