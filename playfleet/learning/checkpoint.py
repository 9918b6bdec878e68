"""The checkpoint file: tensors and plain data that describe themselves. Reading runs no code."""

import io
import math
import zipfile
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Any

import torch
from pydantic import BaseModel, ConfigDict, Field
from torch import Tensor

from playfleet.core.errors import PlayfleetError
from playfleet.core.policy import Probe, Weights
from playfleet.core.specs import BehaviorSpec
from playfleet.policy.distributions import Squash
from playfleet.policy.models import own_model
from playfleet.policy.network import Policy
from playfleet.settings.behavior import BehaviorSettings, NetworkSettings

FORMAT_VERSION = 2
POLICY = "model.policy."  # how the names of the policy's tensors begin

_Counter = Annotated[int, Field(ge=0, lt=2**63)]


class MLAgentsCheckpoint(PlayfleetError):
    """It can be trained on, through `mlagents.convert`, but does not describe itself."""

    def __init__(self, message: str, content: Mapping[str, Any] | None = None) -> None:
        super().__init__(message)
        self.content = content or {}


class Header(BaseModel):
    model_config = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64")

    spec: BehaviorSpec
    trainer_type: str
    network: NetworkSettings
    shared_critic: bool
    squash: Squash
    steps: _Counter
    updates: _Counter
    columns: dict[str, dict[str, int]]  # a weight's name -> what its columns read, as in Dense


@dataclass(frozen=True, slots=True)
class Checkpoint:
    header: Header
    tensors: dict[str, Tensor]

    def to_bytes(self) -> bytes:
        return pack(self.tensors, header=self.header.model_dump_json())

    @staticmethod
    def from_bytes(state: bytes, source: str) -> "Checkpoint":
        content = unpack(state, source)
        try:
            checkpoint = Checkpoint(
                Header.model_validate_json(content["header"]), dict(content["tensors"])
            )
        except (KeyError, ValueError, TypeError) as error:
            raise _damaged(source, "its description of itself is missing or invalid") from error
        if name := first_non_finite(checkpoint.tensors):
            raise _damaged(source, f"{name} is not finite")
        return checkpoint


def restore_policy(state: bytes, source: str) -> tuple[Weights, Probe]:
    """The policy in a checkpoint file, ready to act or to be exported."""
    checkpoint = Checkpoint.from_bytes(state, source)
    header = checkpoint.header
    policy: Policy = (
        own_model(header.spec, BehaviorSettings()).policy
        if header.spec.own
        else Policy(header.spec, header.network, header.squash)
    )
    tensors = {
        name.removeprefix(POLICY): tensor
        for name, tensor in checkpoint.tensors.items()
        if name.startswith(POLICY)
    }
    try:
        policy.load_state_dict(tensors)
    except RuntimeError as error:
        raise _damaged(source, "its weights are not those of the network it describes") from error
    return policy.weights(header.updates), policy.probe()


def pack(tensors: Mapping[str, Tensor], **data: str | int) -> bytes:
    file = io.BytesIO()
    on_cpu = {name: tensor.cpu() for name, tensor in tensors.items()}
    torch.save({"format_version": FORMAT_VERSION, "tensors": on_cpu, **data}, file)
    return file.getvalue()


def unpack(packed: bytes, source: str) -> dict[str, Any]:
    try:
        with zipfile.ZipFile(io.BytesIO(packed)) as archive:
            if archive.testzip():  # torch.load ignores the checksums
                raise zipfile.BadZipFile
        content = torch.load(io.BytesIO(packed), map_location="cpu", weights_only=True)
    except Exception as error:  # damage surfaces as almost any type
        raise _damaged(source, "it is cut short, altered, or another kind of file") from error
    if isinstance(content, dict) and {"Policy", "global_step"} <= content.keys():
        raise MLAgentsCheckpoint(
            f"{source} is a checkpoint of mlagents-learn, which does not describe its game. Use "
            "the .onnx file beside it, or first train from it with --resume or --initialize-from.",
            content,
        )
    if not isinstance(content, dict) or "format_version" not in content:
        raise _damaged(source, "it was not written by playfleet")
    if content["format_version"] not in range(1, FORMAT_VERSION + 1):
        raise PlayfleetError(
            f"{source} has checkpoint format {content['format_version']}, and this playfleet "
            f"reads up to {FORMAT_VERSION}. Upgrade playfleet."
        )
    return content


def first_non_finite(tensors: Mapping[str, Tensor]) -> str | None:
    if math.isfinite(sum(t.sum() for t in tensors.values() if t.is_floating_point())):
        return None  # after one wait for a GPU. The sum can also fail by overflow alone.
    return next((name for name, tensor in tensors.items() if not tensor.isfinite().all()), None)


def _damaged(source: str, finding: str) -> PlayfleetError:
    return PlayfleetError(f"{source} cannot be loaded: {finding}. Use another checkpoint.")
