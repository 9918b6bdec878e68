"""Parses a snapshot, the binary format in which Unreal sends and stores one network.

Nothing here writes the format. New weights go into a copy of the engine's own bytes, so that its
sizes and its compatibility hash stay as they were.
"""

import math
import re
import struct
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

ROLES = ("policy", "critic", "encoder", "decoder")  # by network id
MAX_DEPTH = 100

_HEADER = struct.Struct("<6I")  # magic, version, inputs, outputs, hash, the model's length
_MAGIC, _MODEL_MAGIC = 0x1E9B0C80, 0x0BA51C01
_ARRAY_ALIGNMENT = 64

_LINEAR = "inputs outputs bias[outputs] weight[inputs,outputs]"
_SIZES = "ins[n]:u4 outs[n]:u4"
_CONVOLUTION = "channels filters kernel"
# A word is a u32, `name[...]` an array of f32, `:type` another type, and `<name>` a nested layer.
_LAYERS = {
    1: ("Sequence", "n <parts>*n"),
    2: ("Normalize", "n mean[n] std[n]"),
    3: ("Denormalize", "n mean[n] std[n]"),
    4: ("Linear", _LINEAR),
    5: (
        "CompressedLinear",
        "inputs outputs offset[inputs] scale[inputs] bias[outputs] codes[inputs,outputs]:u2",
    ),
    6: ("MultiLinear", "n inputs outputs bias[n,outputs] weight[n,inputs,outputs]"),
    7: ("ReLU", "n"),
    8: ("ELU", "n"),
    9: ("TanH", "n"),
    10: ("PReLU", "n alpha[n]"),
    11: ("MemoryCell", "inputs outputs memory <remember> <bypass> <renew> <direct> <recall>"),
    12: ("Copy", "n"),
    13: ("Concat", f"n {_SIZES} <parts>*n"),
    14: ("Array", "n inputs outputs <element>"),
    15: ("AggregateSet", "n inputs outputs v a heads <element> <query> <key> <value>"),
    16: ("AggregateOrExclusive", f"n v {_SIZES} <parts>*n <encoders>*n"),
    17: (
        "AggregateOrInclusive",
        f"n v a heads {_SIZES} <parts>*n <queries>*n <keys>*n <values>*n",
    ),
    18: ("Clamp", "n low[n] high[n]"),
    19: ("SparseMixtureOfExperts", "inputs outputs <gate> n <parts>*n"),
    20: ("GELU", "n"),
    21: ("LayerNorm", "n offset[n] scale[n] epsilon:f4"),
    22: ("LipschitzLinear", _LINEAR),
    23: ("Tile", "inputs repeats"),
    24: ("Spread", "n inputs outs[n]:u4 <parts>*n"),
    25: ("Slice", "inputs start size"),
    26: ("Residual", "n <inner>"),
    27: ("FiLM", "inputs hidden conditions factors modulated outputs <prefix> <film> <postfix>"),
    28: ("GRUCell", "inputs memory <reset> <update> <candidate>"),
    29: (
        "Conv1d",
        f"length {_CONVOLUTION} pad mode weight[filters,channels,kernel] bias[filters] <inner>",
    ),
    30: (
        "Conv2d",
        f"height width {_CONVOLUTION} stride pad mode weight[filters,channels,kernel,kernel] "
        "bias[filters] <inner>",
    ),
    31: ("Softmax", "n"),
}
_FIELD = re.compile(r"(<)?(\w+)>?(\*n)?(?:\[(.+)\])?(?::(\w+))?")


class BadSnapshot(ValueError):
    """Raised for bytes that cannot be parsed. Its text completes "The snapshot ..."."""


@dataclass(frozen=True, slots=True)
class Span:
    """The place, shape and type of one array within a snapshot."""

    offset: int
    shape: tuple[int, ...]
    dtype: str

    def of(self, snapshot: bytes | bytearray) -> NDArray[Any]:
        """Return a view of the array, which is writable if the snapshot is."""
        count = math.prod(self.shape)
        return np.frombuffer(snapshot, self.dtype, count, self.offset).reshape(self.shape)


@dataclass(slots=True)
class Layer:
    """One parsed layer: its sizes, the places of its arrays, and its nested layers."""

    kind: str
    numbers: dict[str, Any] = field(default_factory=dict)  # scalars, and lists of sizes
    arrays: dict[str, Span] = field(default_factory=dict)
    nested: dict[str, "Layer | list[Layer]"] = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class Network:
    """A parsed snapshot. Two are equal if their layers match, whatever their weights."""

    inputs: int
    outputs: int
    root: Layer


def split(joined: bytes) -> Iterator[bytes]:
    """Split concatenated snapshots, as in `Weights.graph`."""
    start = 0
    while start < len(joined):
        end = start + _HEADER.size + _HEADER.unpack_from(joined, start)[-1]
        yield joined[start:end]
        start = end


def parse(snapshot: bytes) -> Network:
    """Read a snapshot's structure. Raises BadSnapshot."""
    if len(snapshot) < _HEADER.size or _HEADER.unpack_from(snapshot)[0] != _MAGIC:
        raise BadSnapshot("is not one of Learning Agents")
    _, version, inputs, outputs, _, length = _HEADER.unpack_from(snapshot)
    if _HEADER.size + length != len(snapshot):
        raise BadSnapshot(f"has {len(snapshot):,} bytes, and says {_HEADER.size + length:,}")
    reader = _Reader(snapshot)
    if (version, reader.scalar(), reader.scalar()) != (1, _MODEL_MAGIC, 1):
        raise BadSnapshot("has a newer format than that of Unreal 5.5 to 5.8")
    root = reader.layer(MAX_DEPTH)
    if reader.place != len(snapshot):
        raise BadSnapshot("goes on after its last layer")
    return Network(inputs, outputs, root)


class _Reader:
    def __init__(self, snapshot: bytes) -> None:
        self._snapshot, self.place = snapshot, _HEADER.size

    def layer(self, depth: int) -> Layer:
        if not depth:
            raise BadSnapshot(f"nests its layers more than {MAX_DEPTH} deep")
        if (number := self.scalar()) not in _LAYERS:
            raise BadSnapshot(f"has a layer of type {number}, which this playfleet does not know")
        kind, fields = _LAYERS[number]
        layer = Layer(kind)
        for word in fields.split():
            self._field(layer, depth, *_FIELD.findall(word)[0])
        return layer

    def scalar(self, dtype: str = "u4") -> Any:
        return self._span((), dtype, 4).of(self._snapshot).item()

    def _field(
        self, layer: Layer, depth: int, nested: str, name: str, many: str, axes: str, dtype: str
    ) -> None:
        if many:
            layer.nested[name] = [self.layer(depth - 1) for _ in range(layer.numbers["n"])]
        elif nested:
            layer.nested[name] = self.layer(depth - 1)
        elif not axes:
            layer.numbers[name] = self.scalar(dtype or "u4")
        else:
            shape = tuple(layer.numbers[axis] for axis in axes.split(","))
            span = self._span(shape, dtype or "f4", _ARRAY_ALIGNMENT)
            if dtype == "u4":
                layer.numbers[name] = span.of(self._snapshot).tolist()
            else:
                layer.arrays[name] = span

    def _span(self, shape: tuple[int, ...], dtype: str, alignment: int) -> Span:
        start = self.place + (_HEADER.size - self.place) % alignment  # counted from the model
        self.place = start + math.prod(shape) * np.dtype(dtype).itemsize
        if self.place > len(self._snapshot):
            raise BadSnapshot("ends within a layer")
        return Span(start, shape, f"<{dtype}")
