"""The base class for an engine whose behaviors are made from `Spaces`."""

from __future__ import annotations

from typing import TYPE_CHECKING

from playfleet.engines.base import BaseKind

if TYPE_CHECKING:
    from collections.abc import Mapping

    from playfleet.core.policy import ReferenceOutputs, Weights


class PlainKind(BaseKind):
    """An engine that exports plain ONNX models, and reads no demonstrations."""

    def export_model(
        self, weights: Weights, probe: ReferenceOutputs, metadata: Mapping[str, str]
    ) -> bytes:
        """Export a model with an input for each observation and an output for each action."""
        from playfleet.engines.export.adapter import plain_model

        return plain_model(weights, probe, metadata)
