"""The formulas of `layers` in numpy, for acting without torch. A test holds the two equal."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from playfleet.policy.unreal.snapshot import Layer

Rows = NDArray[Any]  # [row, value]


class NumpyNode:
    """One layer of a snapshot as a function, with attributes under the snapshot's names."""

    def __init__(self, layer: Layer, snapshot: bytes) -> None:
        self.kind = layer.kind
        vars(self).update(layer.numbers)
        for name, span in layer.arrays.items():
            setattr(self, name, span.of(snapshot).astype(np.float32))
        for name, nested in layer.nested.items():
            if isinstance(nested, list):
                setattr(self, name, [NumpyNode(each, snapshot) for each in nested])
            else:
                setattr(self, name, NumpyNode(nested, snapshot))

    def __call__(self, x: Rows) -> Rows:
        """Apply the formula of this layer's kind."""
        return np.asarray(_FORMULAS[self.kind](self, x), np.float32)


def _sigmoid(x: Rows) -> Any:
    return 0.5 + 0.5 * np.tanh(x / 2)


def _softmax(x: Rows) -> Any:
    shares = np.exp(x - x.max(1, keepdims=True))
    return shares / shares.sum(1, keepdims=True)


def _mix(start: Rows, end: Rows, gate: Rows) -> Any:
    return start + _sigmoid(gate) * (end - start)


def _split(x: Rows, sizes: list[int]) -> list[Rows]:
    """Cut off pieces of these widths. The last piece is what remains."""
    return np.split(x, np.cumsum(sizes, dtype=int), 1)


def _sequence(layer: Any, x: Rows) -> Any:
    for part in layer.parts:
        x = part(x)
    return x


def _multi_linear(layer: Any, x: Rows) -> Any:
    blocks = x.reshape(len(x), layer.n, layer.inputs)
    return (np.einsum("rki,kio->rko", blocks, layer.weight) + layer.bias).reshape(len(x), -1)


def _memory_cell(layer: Any, z: Rows) -> Any:
    memory = _mix(z[:, layer.inputs :], np.tanh(layer.renew(z)), layer.remember(z))
    y = _mix(np.tanh(layer.recall(memory)), np.tanh(layer.direct(z)), layer.bypass(z))
    return np.hstack([y, memory])


def _gru_cell(layer: Any, z: Rows) -> Any:
    x, memory = _split(z, [layer.inputs])
    candidate = np.tanh(layer.candidate(np.hstack([x, _sigmoid(layer.reset(z)) * memory])))
    return np.tile(_mix(memory, candidate, layer.update(z)), 2)


def _concat(layer: Any, x: Rows) -> Any:
    pieces = zip(layer.parts, _split(x, layer.ins), strict=False)
    return np.hstack([x[:, :0], *(part(piece) for part, piece in pieces)])


def _array(layer: Any, x: Rows) -> Any:
    outputs = layer.element(x.reshape(len(x) * layer.n, layer.inputs))
    return outputs.reshape(len(x), layer.n * layer.outputs)


def _attend(layer: Any, query: Rows, key: Rows, value: Rows, flags: Rows) -> Any:
    shape = len(flags), layer.n, layer.heads
    scores = (query * key).reshape(*shape, layer.a).sum(3) / math.sqrt(layer.a)
    scores = np.where(flags[:, :, None] < 0.5, -np.inf, scores)
    shares = np.exp(scores - scores.max(1, keepdims=True, initial=0))
    weights = shares / (1 + shares.sum(1, keepdims=True))
    return (weights[..., None] * value.reshape(*shape, layer.v)).sum(1).reshape(len(flags), -1)


def _set(layer: Any, x: Rows) -> Any:
    elements, flags = _split(x, [layer.n * layer.inputs])
    encoded = layer.element(elements.reshape(len(x) * layer.n, layer.inputs))
    pooled = _attend(layer, layer.query(encoded), layer.key(encoded), layer.value(encoded), flags)
    return np.hstack([pooled, flags.sum(1, keepdims=True) / max(layer.n, 1)])


def _or_exclusive(layer: Any, x: Rows) -> Any:
    chosen, encoded = x[:, x.shape[1] - layer.n :], np.zeros((len(x), layer.v))
    for index, size in enumerate(layer.ins):
        each = layer.encoders[index](layer.parts[index](x[:, :size]))
        encoded = np.where(chosen[:, index, None] > 0.5, each, encoded)
    return np.hstack([encoded, chosen])


def _or_inclusive(layer: Any, x: Rows) -> Any:
    *elements, flags = _split(x, layer.ins)
    encoded = [part(element) for part, element in zip(layer.parts, elements, strict=True)]
    query, key, value = (
        np.stack([each(element) for each, element in zip(layers, encoded, strict=True)], 1)
        for layers in (layer.queries, layer.keys, layer.values)
    )
    return np.hstack([_attend(layer, query, key, value, flags), flags])


def _experts(layer: Any, x: Rows) -> Any:
    scores = layer.gate(x)
    np.put_along_axis(scores := scores.copy(), np.argsort(-scores, 1)[:, 2:], -np.inf, 1)
    return np.einsum("rn,nro->ro", _softmax(scores), np.stack([part(x) for part in layer.parts]))


def _layer_norm(layer: Any, x: Rows) -> Any:
    deviation = np.sqrt(x.var(1, keepdims=True) + layer.epsilon)
    return (x - x.mean(1, keepdims=True)) / deviation * layer.scale + layer.offset


def _film(layer: Any, x: Rows) -> Any:
    gain, shift = np.split(layer.film(x[:, layer.inputs :]), 2, 1)
    return layer.postfix(layer.prefix(x[:, : layer.inputs]) * gain + shift)


def _conv1d(layer: Any, x: Rows) -> Any:
    signal = layer.inner(x).reshape(len(x), layer.channels, layer.length)
    mode: Any = "wrap" if layer.mode else "constant"
    padded = np.pad(signal, [(0, 0), (0, 0), (layer.pad,) * 2], mode)
    outputs = np.einsum("rclk,fck->rfl", sliding_window_view(padded, layer.kernel, 2), layer.weight)
    return (outputs + layer.bias[:, None]).reshape(len(x), -1)


def _conv2d(layer: Any, x: Rows) -> Any:
    image = layer.inner(x).reshape(len(x), layer.channels, layer.height, layer.width)
    padded = np.pad(image, [(0, 0), (0, 0), (layer.pad,) * 2, (layer.pad,) * 2])
    windows = sliding_window_view(padded, (1, 1, layer.kernel, layer.kernel))[..., 0, 0, :, :]
    strided = windows[:, :, :: layer.stride, :: layer.stride]
    outputs = np.einsum("rchwij,fcij->rfhw", strided, layer.weight, optimize=True)
    return (outputs + layer.bias[:, None, None]).reshape(len(x), -1)


_FORMULAS: dict[str, Callable[[Any, Rows], Any]] = {
    "Sequence": _sequence,
    "Normalize": lambda layer, x: (x - layer.mean) / layer.std,
    "Denormalize": lambda layer, x: x * layer.std + layer.mean,
    "Linear": lambda layer, x: x @ layer.weight + layer.bias,
    "CompressedLinear": lambda layer, x: (
        x @ (layer.scale[:, None] * layer.codes + layer.offset[:, None]) + layer.bias
    ),
    "MultiLinear": _multi_linear,
    "ReLU": lambda _, x: np.maximum(x, 0),
    "ELU": lambda _, x: np.where(x > 0, x, np.expm1(np.minimum(x, 0))),
    "TanH": lambda _, x: np.tanh(x),
    "PReLU": lambda layer, x: np.where(x > 0, x, layer.alpha * x),
    "MemoryCell": _memory_cell,
    "Copy": lambda _, x: x,
    "Concat": _concat,
    "Array": _array,
    "AggregateSet": _set,
    "AggregateOrExclusive": _or_exclusive,
    "AggregateOrInclusive": _or_inclusive,
    "Clamp": lambda layer, x: x.clip(layer.low, layer.high),
    "SparseMixtureOfExperts": _experts,
    "GELU": lambda _, x: x * _sigmoid(1.702 * x),
    "LayerNorm": _layer_norm,
    "LipschitzLinear": lambda layer, x: x @ layer.weight + layer.bias,
    "Tile": lambda layer, x: np.tile(x, layer.repeats),
    "Spread": lambda layer, x: np.hstack([x[:, :0], *(part(x) for part in layer.parts)]),
    "Slice": lambda layer, x: x[:, layer.start : layer.start + layer.size],
    "Residual": lambda layer, x: x + layer.inner(x),
    "FiLM": _film,
    "GRUCell": _gru_cell,
    "Conv1d": _conv1d,
    "Conv2d": _conv2d,
    "Softmax": lambda _, x: _softmax(x),
}
