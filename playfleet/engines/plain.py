"""What an EngineKind does by default, if its behaviors are made from `Spaces`."""

from __future__ import annotations

from typing import TYPE_CHECKING

from playfleet.engines.base import BaseKind

if TYPE_CHECKING:
    from collections.abc import Mapping

    from playfleet.core.policy import ReferenceOutputs, Weights


class PlainKind(BaseKind):
    def export_model(
        self, weights: Weights, probe: ReferenceOutputs, metadata: Mapping[str, str]
    ) -> bytes:
        from playfleet.engines.export.adapter import plain_model

        return plain_model(weights, probe, metadata)
