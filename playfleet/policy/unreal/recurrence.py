"""Runs a policy with a memory over whole sequences, with as little as possible step by step."""

from collections.abc import Iterable
from itertools import takewhile
from typing import Any

import torch
from torch import Tensor

from playfleet.policy.unreal.layers import Node


class Recurrence:
    """Unrolls any policy. Rows are equally long sequences end to end.

    The first and last layers, if they only pass the memory through, process all steps at once.
    """

    def __init__(self, policy: Node, memory_size: int) -> None:
        self._size = memory_size
        layers: list[Any] = [policy]
        if policy.kind == "Sequence":
            layers = list(policy.get_submodule("parts").children())
        first = list(takewhile(self._passes_memory_through, layers))
        layers = layers[len(first) :]
        last = list(takewhile(self._passes_memory_through, layers[::-1]))[::-1]
        self._first, self._last = ([layer.parts[0] for layer in part] for part in (first, last))
        self._middle = layers[: len(layers) - len(last)]
        self._cell = self._middle[0] if _is_default_cell(self._middle) else None

    def unroll(self, encoded: Tensor, memory: Tensor) -> tuple[Tensor, Tensor]:
        """Return each row's output and the memory before it, from that before each sequence."""
        x = _through(self._first, encoded)
        if self._cell:
            states = _cell_states(self._cell, x, memory)
            before, after = _as_rows(states[:-1]), _as_rows(states[1:])
            return _through(self._last, _cell_outputs(self._cell, x, before, after)), before
        outputs, memories = [], []
        for step in x.unflatten(0, (len(memory), -1)).unbind(1):
            memories.append(memory)
            joined = _through(self._middle, torch.cat([step, memory], 1))
            output, memory = joined.tensor_split([-self._size], 1)
            outputs.append(output)
        return _through(self._last, _as_rows(outputs)), _as_rows(memories)

    def memories(self, encoded: Tensor, memory: Tensor) -> Tensor:
        """Return `unroll`'s memories alone, which is all that the critic needs of the policy."""
        if not self._cell:
            return self.unroll(encoded, memory)[1]
        states = _cell_states(self._cell, _through(self._first, encoded), memory)
        return _as_rows(states[:-1])

    def _passes_memory_through(self, layer: Any) -> bool:
        is_pair = layer.kind == "Concat" and layer.n == 2
        return bool(is_pair and layer.parts[1].kind == "Copy" and layer.ins[1] == self._size)


def _through(layers: Iterable[Node], x: Tensor) -> Tensor:
    for layer in layers:
        x = layer(x)
    return x


def _as_rows(steps: list[Tensor]) -> Tensor:
    """Join each step's [sequence, size] into sequences end to end."""
    return torch.stack(steps, 1).flatten(0, 1)


def _is_default_cell(layers: list[Any]) -> bool:
    """Return whether the layers are one MemoryCell of plain linear gates, as Make Policy's is."""
    is_cell = len(layers) == 1 and layers[0].kind == "MemoryCell"
    return is_cell and all(gate.kind == "Linear" for gate in layers[0].children())


# The two functions below compute `layers._memory_cell`. They write tanh(x) as 2 sigmoid(2x) - 1,
# which takes a CPU a third of the time.


def _cell_states(cell: Any, x: Tensor, memory: Tensor) -> list[Tensor]:
    """Return the memory [sequence, size] before each step, and after the last."""
    weight = torch.cat([2 * cell.renew.weight, cell.remember.weight], 1)
    bias = torch.cat([2 * cell.renew.bias, cell.remember.bias])
    of_input, of_memory = weight.split([cell.inputs, cell.memory])
    states = [memory]
    for step in torch.addmm(bias, x, of_input).unflatten(0, (len(memory), -1)).unbind(1):
        renewed, share = torch.addmm(step, states[-1], of_memory).sigmoid().chunk(2, 1)
        states.append(torch.lerp(states[-1], 2 * renewed - 1, share))
    return states


def _cell_outputs(cell: Any, x: Tensor, before: Tensor, after: Tensor) -> Tensor:
    def doubled(gate: Any, inputs: Tensor) -> Tensor:
        return torch.addmm(2 * gate.bias, inputs, 2 * gate.weight)

    z = torch.cat([x, before], 1)
    recalled, direct = doubled(cell.recall, after).sigmoid(), doubled(cell.direct, z).sigmoid()
    return 2 * torch.addcmul(recalled, direct - recalled, cell.bypass(z).sigmoid()) - 1
