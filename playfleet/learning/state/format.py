"""The checkpoint file: named tensors and a header. Reading one runs no code from it."""

import io
import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from playfleet.core.errors import PlayfleetError
from playfleet.core.policy import ReferenceOutputs, Weights
from playfleet.policy.external import build_policy
from playfleet.policy.header import FORMAT_VERSION, Header, damaged, is_from_mlagents, outline

POLICY_PREFIX = "model.policy."  # of the names of the policy's tensors


class MLAgentsCheckpoint(PlayfleetError):
    """Raised for a checkpoint of mlagents-learn. `mlagents.convert` can use its `content`."""

    def __init__(self, message: str, content: Mapping[str, Any] | None = None) -> None:
        super().__init__(message)
        self.content = content or {}


@dataclass(frozen=True, slots=True)
class LearnerCheckpoint:
    """One behavior's header, and its algorithm's tensors by name."""

    header: Header
    tensors: dict[str, Tensor]

    def to_bytes(self) -> bytes:
        """Serialize the checkpoint as a `torch.save` archive."""
        return pack(self.tensors, header=self.header.model_dump_json())

    @staticmethod
    def from_bytes(state: bytes, source: str) -> "LearnerCheckpoint":
        """Parse a file, and refuse it if damaged or not finite. `source` names it in errors."""
        content = unpack(state, source)
        header, tensors = Header.of(content, source), content.get("tensors")
        if not isinstance(tensors, dict):
            raise damaged(source, "it holds no weights")
        checkpoint = LearnerCheckpoint(header, tensors)
        if name := first_non_finite(checkpoint.tensors):
            raise damaged(source, f"{name} is not finite")
        return checkpoint


def restore_policy(state: bytes, source: str) -> tuple[Weights, ReferenceOutputs]:
    """Load the policy from a checkpoint file, ready to act or to be exported."""
    checkpoint = LearnerCheckpoint.from_bytes(state, source)
    header = checkpoint.header
    policy = build_policy(header.spec, header.network, header.squash)
    tensors = {
        name.removeprefix(POLICY_PREFIX): tensor
        for name, tensor in checkpoint.tensors.items()
        if name.startswith(POLICY_PREFIX)
    }
    try:
        policy.load_state_dict(tensors)
    except RuntimeError as error:
        raise damaged(source, "its weights are not those of the network it describes") from error
    return policy.weights(header.updates), policy.reference_outputs()


def pack(tensors: Mapping[str, Tensor], **data: str | int) -> bytes:
    """Serialize tensors and plain values, with the format's version."""
    file = io.BytesIO()
    on_cpu = {name: tensor.cpu() for name, tensor in tensors.items()}
    torch.save({"format_version": FORMAT_VERSION, "tensors": on_cpu, **data}, file)
    return file.getvalue()


def unpack(packed: bytes, source: str) -> dict[str, Any]:
    """Verify and read what `pack` wrote. Raises MLAgentsCheckpoint for a file of mlagents-learn."""
    outline(io.BytesIO(packed), source)
    try:
        content: dict[str, Any] = torch.load(io.BytesIO(packed), "cpu", weights_only=True)
    except Exception as error:  # damage surfaces as almost any type
        raise damaged(source, "it is cut short, altered, or another kind of file") from error
    if is_from_mlagents(content):
        raise MLAgentsCheckpoint(
            f"{source} is a checkpoint of mlagents-learn, which does not describe its game. Use "
            "the .onnx file beside it, or first train from it with --resume or --initialize-from.",
            content,
        )
    return content


def first_non_finite(tensors: Mapping[str, Tensor]) -> str | None:
    """Return the name of the first tensor that holds NaN or infinity, if any does."""
    if math.isfinite(sum(t.sum() for t in tensors.values() if t.is_floating_point())):
        return None  # the usual case, with one wait for a GPU
    # The sum may merely have overflowed, so look at each tensor.
    return next((name for name, tensor in tensors.items() if not tensor.isfinite().all()), None)
