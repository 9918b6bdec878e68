"""Loads a model that an `Adapter` wrote, by extracting the policy's graph from it.

The file gives a game only deterministic actions. The graph inside it can sample as well.
"""

from dataclasses import replace
from typing import Any

import onnx
from google.protobuf.message import DecodeError
from pydantic import ValidationError

from playfleet.core.errors import UsageError
from playfleet.core.policy import Weights
from playfleet.core.specs import BehaviorSpec
from playfleet.engines.export.adapter import INNER, LABEL_VERSION, AnyLabel, Label
from playfleet.policy import graph


class AdaptedModel:
    """A model file of playfleet's, as a policy to evaluate."""

    suffix = ".onnx"

    def __init__(self, content: bytes, weights: Weights) -> None:
        self.content, self.spec, self._weights = content, weights.spec, weights

    @classmethod
    def read(cls, content: bytes, source: str) -> "AdaptedModel | None":
        """Load a file, or return None if no Adapter wrote it. Raises UsageError."""
        try:
            model = onnx.load_from_string(content)
            if AnyLabel.model_validate_json(model.doc_string).format_version > LABEL_VERSION:
                raise UsageError(f"{source} is from a newer playfleet. Upgrade this one.")
            label = Label.model_validate_json(model.doc_string)
        except (DecodeError, ValidationError):
            return None
        try:
            policy = _policy_in(model, label)
            graph.open_session(policy)
        except Exception as error:  # onnxruntime's types have no common base
            raise UsageError(
                f"{source} has been changed since playfleet wrote it. Export it again."
            ) from error
        return cls(content, Weights(label.spec, 0, policy, label.squash, label.memory_size, False))

    def fits(self, game: BehaviorSpec) -> bool:
        """Whether the policy has the game's observations and actions."""
        return self.spec.fits(game)

    def weights(self, game: BehaviorSpec, deterministic: bool) -> Weights:
        """Return the weights with which a worker plays this game."""
        return replace(self._weights, spec=game, deterministic=deterministic)


def _policy_in(model: onnx.ModelProto, label: Label) -> bytes:
    whole = model.graph
    described = {value.name: value for value in whole.value_info}
    inner = onnx.helper.make_graph(
        [
            n
            for n in whole.node
            if n.output[0].startswith(INNER) and n.output[0] not in label.inputs
        ],
        whole.name,
        [described[name] for name in label.inputs],
        [described[name] for name in label.outputs],
        [tensor for tensor in whole.initializer if tensor.name.startswith(INNER)],
    )
    for node in inner.node:
        node.input[:] = [name.removeprefix(INNER) for name in node.input]
        node.output[:] = [name.removeprefix(INNER) for name in node.output]
    tensors: list[Any] = [*inner.input, *inner.output, *inner.initializer]
    for tensor in tensors:
        tensor.name = tensor.name.removeprefix(INNER)
    model.graph.CopyFrom(inner)
    return bytes(model.SerializeToString())
