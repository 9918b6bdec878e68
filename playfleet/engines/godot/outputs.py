"""How the plugin splits a model's single output into the actions of each head."""

from collections.abc import Sequence
from itertools import accumulate
from typing import Any

import numpy as np
from numpy.typing import NDArray

from playfleet.core.arrays import Floats
from playfleet.engines.godot.plugins import OLD
from playfleet.engines.spaces import Box, Choices, Head, Leaf, shape_of

OUTPUT, STATE_IN, STATE_OUT = "output", "state_ins", "state_outs"


class OutputReader:
    """Reads actions from a model's output, by the rule of one generation of the plugin."""

    def __init__(self, heads: Sequence[Head], plugin: str, with_log_std: bool) -> None:
        """`with_log_std` means that a continuous head's means are followed by log deviations."""
        self._leaves, self._old = [head.leaf for head in heads], plugin == OLD
        self._with_log_std = with_log_std
        widths = [
            size_of(leaf) * (2 if with_log_std and isinstance(leaf, Box) else 1)
            for leaf in self._leaves
        ]
        *self._starts, self.width = [0, *accumulate(widths)]
        last = self._leaves[-1]
        is_one_value = self._old and isinstance(last, Choices)
        self.min_width = self._starts[-1] + (1 if is_one_value else size_of(last))

    @classmethod
    def for_width(cls, heads: Sequence[Head], plugin: str, width: int) -> "OutputReader":
        """Make the reader that the plugin would use for an output of this width."""
        continuous = all(isinstance(head.leaf, Box) for head in heads)
        means_only = continuous and width == sum(size_of(head.leaf) for head in heads)
        return cls(heads, plugin, with_log_std=plugin != OLD and not means_only)

    def can_sample(self, width: int) -> bool:
        """Whether an output of this width has logits or deviations for every head."""
        discrete = all(isinstance(leaf, Choices) for leaf in self._leaves)
        return not self._old and width == self.width and (discrete or self._with_log_std)

    def read(self, output: Floats, rng: np.random.Generator | None = None) -> list[NDArray[Any]]:
        """Return each head's actions: sampled ones with `rng`, and otherwise the best."""
        return [
            self._read(leaf, output[:, start:], rng)
            for leaf, start in zip(self._leaves, self._starts, strict=True)
        ]

    def _read(self, leaf: Leaf, rest: Floats, rng: np.random.Generator | None) -> NDArray[Any]:
        size = size_of(leaf)
        values: NDArray[Any] = rest[:, :size]
        if isinstance(leaf, Box):
            if rng:
                values = rng.normal(values, np.exp(np.fmin(rest[:, size : 2 * size], 20)))
            return values if self._old else values.clip(-1, 1)
        if self._old:  # Godot rounds halves away from zero
            first = values[:, 0].clip(-(2**24), 2**24)
            return np.asarray(np.trunc(first + np.copysign(0.5, first)), np.int64)
        return np.asarray((values + (rng.gumbel(size=values.shape) if rng else 0)).argmax(axis=1))


def size_of(leaf: Leaf) -> int:
    """Return a head's size as the game declares it: its choices, or its continuous actions."""
    return leaf.sizes[0] if isinstance(leaf, Choices) else shape_of(leaf)[0]
