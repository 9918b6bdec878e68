"""Gathers an update's measurements without waiting for the device."""

from collections import defaultdict

import torch
from torch import Tensor


class Metrics:
    def __init__(self) -> None:
        self._values: dict[str, list[Tensor]] = defaultdict(list)

    def add(self, tag: str, value: Tensor | float) -> None:
        """Note one scalar under its TensorBoard tag."""
        if not isinstance(value, Tensor):
            value = torch.tensor(value, dtype=torch.float64)
        self._values[tag].append(value.detach())

    def means(self) -> dict[str, float]:
        return {tag: torch.stack(values).mean().item() for tag, values in self._values.items()}
