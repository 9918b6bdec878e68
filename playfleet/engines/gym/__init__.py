"""Gymnasium and PettingZoo environments. Parts are imported at first use."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

from playfleet.engines.gym.naming import locate
from playfleet.engines.plain import PlainKind

if TYPE_CHECKING:
    from collections.abc import Mapping

    from playfleet.core.engine import Engine
    from playfleet.core.policy import ReferenceOutputs, Weights
    from playfleet.engines import EngineKind
    from playfleet.engines.launch import Launch


class Gym(PlainKind):
    uses = (
        *("self_play", "samplers", "editor_parameters", "teams", "image_layouts"),
        *("in_process", "autoreset", "num_areas", "no_graphics", "no_graphics_monitor"),
    )

    def find_build(self, env_path: str) -> Path:
        return Path(locate(env_path, installed_here=True))

    def find_linux_build(self, env_path: str) -> Path:
        return Path(locate(env_path, installed_here=False))

    def start(self, launch: Launch) -> Engine:
        from playfleet.engines.gym.game import start

        return start(launch)

    def export_model(
        self, weights: Weights, probe: ReferenceOutputs, metadata: Mapping[str, str]
    ) -> bytes:
        """playfleet 0.1.0 obeyed masks for a single branch, and did not store whether it met any.

        Its checkpoints name no action's type. Their models take a mask, which may be left out.
        """
        from playfleet.engines.export.adapter import plain_model
        from playfleet.engines.spaces import Spaces

        unrecorded = not any(head.leaf.dtype for head in Spaces.of(weights.spec).heads)
        optional_mask = unrecorded and len(weights.spec.actions.branches) == 1
        return plain_model(weights, probe, metadata, optional_mask=optional_mask)


GYM: EngineKind = Gym()
