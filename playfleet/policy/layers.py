"""Layers that are initialized as in ML-Agents, so that users' learning rates carry over."""

import math
from collections.abc import Mapping, Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional


class Dense(nn.Linear):
    """A linear layer with normal initial weights of deviation `gain / sqrt(inputs)`, and zero bias.

    Where the input is a concatenation, `inputs` gives each part's label and width. The labels let a
    checkpoint's columns be matched after a sensor was added.
    """

    def __init__(self, inputs: int | Mapping[str, int], outputs: int, gain: float = 1.0) -> None:
        self.columns = {} if isinstance(inputs, int) else dict(inputs)
        super().__init__(width(inputs), outputs)
        nn.init.normal_(self.weight, std=gain / math.sqrt(max(self.in_features, 1)))
        nn.init.zeros_(self.bias)


class TwinDense(nn.Module):
    """Two Dense layers that run as one batched matrix product."""

    def __init__(self, inputs: int | Mapping[str, int], outputs: int, gain: float = 1.0) -> None:
        super().__init__()
        twins = [Dense(inputs, outputs, gain) for _ in range(2)]
        self.columns = twins[0].columns
        self.weight = nn.Parameter(torch.stack([twin.weight.detach() for twin in twins]))
        self.bias = nn.Parameter(torch.zeros(2, 1, outputs))

    def forward(self, x: Tensor, rows_last: bool = False) -> Tensor:
        """Map [2, row, input] to [2, row, output], or [2, input, row] to [2, output, row]."""
        if rows_last:
            return torch.baddbmm(self.bias.mT, self.weight, x)
        return torch.baddbmm(self.bias, x, self.weight.mT)


class CriticNorm(nn.Module):
    """The layer norm before each of a critic's activations. It has no weights.

    It bounds a critic's estimates far from its data, and keeps it able to fit moving targets (Ball
    et al. 2023; Lyle et al. 2024). Critics that were trained without it have it switched off.
    """

    gain: Tensor
    offset: Tensor

    def __init__(self, size: int) -> None:
        super().__init__()
        self.enabled = True
        # Constants, since torch's kernel for a CPU takes almost twice as long without them.
        self.register_buffer("gain", torch.ones(size), persistent=False)
        self.register_buffer("offset", torch.zeros(size), persistent=False)

    def forward(self, x: Tensor) -> Tensor:
        """Normalize the last axis, if enabled."""
        if not self.enabled:
            return x
        return functional.layer_norm(x, self.gain.shape, self.gain, self.offset)


class HyperDense(nn.Module):
    """A dense layer whose weights a hypernetwork generates from the goal (Ha et al. 2017)."""

    def __init__(self, inputs: int, outputs: int, goal: Mapping[str, int]) -> None:
        super().__init__()
        self.hidden = nn.ModuleList([Dense(goal, outputs), Dense(outputs, outputs)])
        self.generator = Dense(outputs, inputs * outputs)
        bound = 1 / math.sqrt(inputs * outputs)
        nn.init.uniform_(self.generator.weight, -bound, bound)
        self.bias = nn.Parameter(torch.zeros(outputs))

    def forward(self, x: Tensor, goal: Tensor) -> Tensor:
        """Multiply each row by the weights generated from its own goal."""
        inputs, outputs = x.shape[1], len(self.bias)
        for layer in self.hidden:
            goal = functional.silu(layer(goal))
        weights = self.generator(layer_norm(goal)).reshape(-1, inputs, outputs)
        return torch.matmul(x.reshape(-1, 1, inputs), weights).reshape(-1, outputs) + self.bias


class Recurrent(nn.Module):
    """An LSTM whose state is one vector: hidden, then cell."""

    def __init__(self, inputs: int, memory_size: int) -> None:
        super().__init__()
        self.size = memory_size // 2
        self.lstm = nn.LSTM(inputs, self.size)
        for name, parameter in self.lstm.named_parameters():
            gates = parameter.detach().chunk(4)
            for gate in gates:
                (nn.init.xavier_uniform_ if name.startswith("weight") else nn.init.zeros_)(gate)
            if name.startswith("bias"):
                gates[1].fill_(1)  # the forget gate

    def forward(self, x: Tensor, memory: Tensor) -> tuple[Tensor, Tensor]:
        """Return the outputs, and the state after each sequence.

        `x` is equally long sequences end to end, and `memory` the state before each.
        """
        size = self.size
        sequences = x.reshape(-1, len(x) // len(memory), x.shape[1]).transpose(0, 1)
        # Barracuda recognises this order: transpose, then slice.
        state = memory.reshape(-1, 1, 2 * size).transpose(0, 1)
        halves = tuple(state.narrow(2, start, size).contiguous() for start in (0, size))
        outputs, halves = self.lstm(sequences, halves)
        after = torch.cat(halves, 2).transpose(0, 1).reshape(-1, 2 * size)
        return outputs.transpose(0, 1).reshape(-1, size), after


def width(inputs: int | Mapping[str, int]) -> int:
    """Return the total width of a layer's inputs, as `Dense` takes them."""
    return inputs if isinstance(inputs, int) else sum(inputs.values())


def layer_norm(x: Tensor) -> Tensor:
    """Normalize the last axis, with no learned scale or offset."""
    return functional.layer_norm(x, x.shape[-1:])


def join(parts: Sequence[Tensor], axis: int = 1) -> Tensor:
    """Concatenate like `torch.cat`, but without a copy if there is only one part."""
    return parts[0] if len(parts) == 1 else torch.cat(list(parts), axis)


def as_floats(observation: Tensor) -> Tensor:
    """Scale bytes to floats from 0 to 1. Floats are returned as they are."""
    return observation.float().div_(255) if observation.dtype == torch.uint8 else observation
