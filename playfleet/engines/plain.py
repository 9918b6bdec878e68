"""What an EngineKind does by default, if its behaviors are made from `Spaces`."""

from __future__ import annotations

from typing import TYPE_CHECKING, NoReturn

from playfleet.core.errors import UsageError

if TYPE_CHECKING:
    from collections.abc import Mapping

    from playfleet.core.policy import ReferenceOutputs, Weights


class PlainKind:
    def export_model(
        self, weights: Weights, probe: ReferenceOutputs, metadata: Mapping[str, str]
    ) -> bytes:
        from playfleet.engines.export.adapter import plain_model

        return plain_model(weights, probe, metadata)

    def read_demonstrations(self, path: str) -> NoReturn:
        raise UsageError(
            f"The demonstrations at {path} cannot be used: playfleet reads none for this engine. "
            "Remove behavioral_cloning and gail from the config."
        )
