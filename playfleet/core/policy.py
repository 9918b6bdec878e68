"""A policy in the forms that leave the learner. None of them needs torch."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

from playfleet.core.arrays import Floats, Ints
from playfleet.core.specs import BehaviorSpec

Squash = Literal["clip", "tanh"]  # how a sampled action is brought into [-1, 1]


@dataclass(frozen=True, slots=True)
class Weights:
    """A serialized policy, with all that a worker needs to act with it."""

    spec: BehaviorSpec
    version: int  # how many updates made them
    graph: bytes  # ONNX, from raw observations and memory to distribution parameters and memory;
    # for `spec.own`, the game's networks in its own format
    squash: Squash
    memory_size: int
    deterministic: bool


@dataclass(frozen=True, slots=True)
class ReferenceOutputs:
    """Inputs, and the torch policy's deterministic outputs, which an export must reproduce."""

    observations: list[Floats]
    memory: Floats
    continuous: Floats  # squashed
    discrete: Ints
    next_memory: Floats


@dataclass(frozen=True, slots=True)
class Snapshot:
    """One behavior's state at one step, from which a checkpoint and a model are written."""

    steps: int
    state: bytes  # a checkpoint file: finite, and read back once to verify it
    weights: Weights
    reference_outputs: ReferenceOutputs
    replay: Iterable[bytes] | None = None  # a replay buffer's parts, where it was asked for
