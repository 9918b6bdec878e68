"""What each type of layer computes, from [row, input] to [row, output]."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from playfleet.policy.unreal.snapshot import Layer

_UNTRAINED = ("Normalize", "Clamp")


class Node(nn.Module):
    """One layer of a snapshot as a torch module, with attributes under the snapshot's names."""

    def __init__(self, layer: Layer, snapshot: bytes) -> None:
        super().__init__()
        self.kind, self.spans = layer.kind, layer.arrays
        vars(self).update(layer.numbers)
        for name, span in layer.arrays.items():
            values = torch.tensor(span.of(snapshot).astype(np.float32))
            if layer.kind in _UNTRAINED or name == "codes" or not values.numel():
                # A checkpoint holds finite numbers only, and a clamp may be open on one side.
                self.register_buffer(name, values, persistent=bool(values.isfinite().all()))
            else:
                self.register_parameter(name, nn.Parameter(values))
        for name, nested in layer.nested.items():
            if isinstance(nested, list):
                self.add_module(name, nn.ModuleList(Node(each, snapshot) for each in nested))
            else:
                self.add_module(name, Node(nested, snapshot))

    def forward(self, x: Tensor) -> Tensor:
        """Apply the formula of this layer's kind."""
        return _FORMULAS[self.kind](self, x)

    def write(self, snapshot: bytearray) -> None:
        """Write the arrays of this layer and its nested ones back to their places in a snapshot."""
        for node in self.modules():
            if isinstance(node, Node):
                for name, span in node.spans.items():
                    span.of(snapshot)[...] = getattr(node, name).numpy(force=True)


class _ELU(torch.autograd.Function):
    """`functional.elu`, in under half of its time on a CPU: its slope is a by-product."""

    @staticmethod
    def forward(context: Any, x: Tensor) -> Tensor:
        slope = x.clamp(max=0).exp_()
        context.save_for_backward(slope)
        return (slope - 1).clamp_(min=x)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> Tensor:
        slope: Tensor = context.saved_tensors[0]
        return gradient * slope


def _join(*parts: Tensor) -> Tensor:
    return torch.cat(parts, 1)


def _sequence(layer: Any, x: Tensor) -> Tensor:
    for part in layer.parts:
        x = part(x)
    return x


def _linear(layer: Any, x: Tensor) -> Tensor:
    return torch.addmm(layer.bias, x, layer.weight)


def _compressed_linear(layer: Any, x: Tensor) -> Tensor:
    # A step in `scale` moves a weight by up to 65,535 times as much, so only the rest is trained.
    weight = layer.scale.detach().unsqueeze(1) * layer.codes + layer.offset.unsqueeze(1)
    return torch.addmm(layer.bias, x, weight)


def _multi_linear(layer: Any, x: Tensor) -> Tensor:
    blocks = x.unflatten(1, (layer.n, layer.inputs))
    outputs: Tensor = torch.einsum("rki,kio->rko", blocks, layer.weight) + layer.bias
    return outputs.flatten(1)


def _memory_cell(layer: Any, z: Tensor) -> Tensor:
    memory = torch.lerp(z[:, layer.inputs :], layer.renew(z).tanh(), layer.remember(z).sigmoid())
    y = torch.lerp(layer.recall(memory).tanh(), layer.direct(z).tanh(), layer.bypass(z).sigmoid())
    return _join(y, memory)


def _gru_cell(layer: Any, z: Tensor) -> Tensor:
    x, memory = z.split([layer.inputs, layer.memory], 1)
    candidate = layer.candidate(_join(x, layer.reset(z).sigmoid() * memory)).tanh()
    return torch.lerp(memory, candidate, layer.update(z).sigmoid()).repeat(1, 2)


def _concat(layer: Any, x: Tensor) -> Tensor:
    if not layer.ins:
        return x[:, :0]
    slices = x.split(layer.ins, 1)
    return _join(*(part(each) for part, each in zip(layer.parts, slices, strict=True)))


def _array(layer: Any, x: Tensor) -> Tensor:
    outputs: Tensor = layer.element(x.reshape(len(x) * layer.n, layer.inputs))
    return outputs.reshape(len(x), layer.n * layer.outputs)


def _attend(layer: Any, query: Tensor, key: Tensor, value: Tensor, flags: Tensor) -> Tensor:
    """Pool by attention. Unlike a softmax, the denominator has a 1 that is not shifted."""
    shape = len(flags), layer.n, layer.heads
    scores = (query * key).reshape(*shape, layer.a).sum(3) / math.sqrt(layer.a)
    scores = scores.masked_fill(flags.unsqueeze(2) < 0.5, -math.inf)
    shares = (scores - functional.pad(scores, (0, 0, 0, 1)).amax(1, keepdim=True)).exp()
    weights = shares / (1 + shares.sum(1, keepdim=True))
    return (weights.unsqueeze(3) * value.reshape(*shape, layer.v)).sum(1).flatten(1)


def _set(layer: Any, x: Tensor) -> Tensor:
    elements, flags = x.split([layer.n * layer.inputs, layer.n], 1)
    encoded = layer.element(elements.reshape(len(x) * layer.n, layer.inputs))
    pooled = _attend(layer, layer.query(encoded), layer.key(encoded), layer.value(encoded), flags)
    return _join(pooled, flags.sum(1, keepdim=True) / max(layer.n, 1))


def _or_exclusive(layer: Any, x: Tensor) -> Tensor:
    chosen, encoded = x[:, x.shape[1] - layer.n :], x.new_zeros(len(x), layer.v)
    for index, size in enumerate(layer.ins):
        each = layer.encoders[index](layer.parts[index](x[:, :size]))
        encoded = each.where(chosen[:, index, None] > 0.5, encoded)
    return _join(encoded, chosen)


def _or_inclusive(layer: Any, x: Tensor) -> Tensor:
    *elements, flags = x.split([*layer.ins, layer.n], 1)
    encoded = [part(element) for part, element in zip(layer.parts, elements, strict=True)]
    query, key, value = (
        torch.stack([each(element) for each, element in zip(layers, encoded, strict=True)], 1)
        for layers in (layer.queries, layer.keys, layer.values)
    )
    return _join(_attend(layer, query, key, value, flags), flags)


def _experts(layer: Any, x: Tensor) -> Tensor:
    scores = layer.gate(x)
    best, which = scores.topk(min(2, layer.n), 1)
    weights = torch.zeros_like(scores).scatter(1, which, best.softmax(1))
    return torch.einsum("rn,nro->ro", weights, torch.stack([part(x) for part in layer.parts]))


def _layer_norm(layer: Any, x: Tensor) -> Tensor:
    return functional.layer_norm(x, (layer.n,), layer.scale, layer.offset, layer.epsilon)


def _film(layer: Any, x: Tensor) -> Tensor:
    gain, shift = layer.film(x[:, layer.inputs :]).chunk(2, 1)
    output: Tensor = layer.postfix(layer.prefix(x[:, : layer.inputs]) * gain + shift)
    return output


def _conv1d(layer: Any, x: Tensor) -> Tensor:
    signal = layer.inner(x).unflatten(1, (layer.channels, layer.length))
    padded = functional.pad(signal, (layer.pad,) * 2, "circular" if layer.mode else "constant")
    return functional.conv1d(padded, layer.weight, layer.bias).flatten(1)


def _conv2d(layer: Any, x: Tensor) -> Tensor:
    image = layer.inner(x).unflatten(1, (layer.channels, layer.height, layer.width))
    return functional.conv2d(image, layer.weight, layer.bias, layer.stride, layer.pad).flatten(1)


_FORMULAS: dict[str, Callable[[Any, Tensor], Tensor]] = {
    "Sequence": _sequence,
    "Normalize": lambda layer, x: (x - layer.mean) / layer.std,
    "Denormalize": lambda layer, x: torch.addcmul(layer.mean, x, layer.std),
    "Linear": _linear,
    "CompressedLinear": _compressed_linear,
    "MultiLinear": _multi_linear,
    "ReLU": lambda _, x: x.relu(),
    "ELU": lambda _, x: _ELU.apply(x),  # type: ignore[no-untyped-call]
    "TanH": lambda _, x: x.tanh(),
    "PReLU": lambda layer, x: x.where(x > 0, layer.alpha * x),
    "MemoryCell": _memory_cell,
    "Copy": lambda _, x: x,
    "Concat": _concat,
    "Array": _array,
    "AggregateSet": _set,
    "AggregateOrExclusive": _or_exclusive,
    "AggregateOrInclusive": _or_inclusive,
    "Clamp": lambda layer, x: x.clamp(layer.low, layer.high),
    "SparseMixtureOfExperts": _experts,
    "GELU": lambda _, x: x * (1.702 * x).sigmoid(),
    "LayerNorm": _layer_norm,
    "LipschitzLinear": _linear,
    "Tile": lambda layer, x: x.repeat(1, layer.repeats),
    "Spread": lambda layer, x: _join(x[:, :0], *(part(x) for part in layer.parts)),
    "Slice": lambda layer, x: x[:, layer.start : layer.start + layer.size],
    "Residual": lambda layer, x: x + layer.inner(x),
    "FiLM": _film,
    "GRUCell": _gru_cell,
    "Conv1d": _conv1d,
    "Conv2d": _conv2d,
    "Softmax": lambda _, x: x.softmax(1),
}
