"""Collects an update's metrics without synchronizing with the device."""

from collections import defaultdict

import torch
from torch import Tensor


class Metrics:
    """Scalars by TensorBoard tag. They stay tensors until `means` reads them."""

    def __init__(self) -> None:
        self.notices: list[str] = []  # for the user
        self._values: dict[str, list[Tensor]] = defaultdict(list)
        self._rows: dict[tuple[str, ...], list[Tensor]] = defaultdict(list)

    def add(self, tag: str, value: Tensor | float) -> None:
        """Record one scalar under its TensorBoard tag."""
        if not isinstance(value, Tensor):
            value = torch.tensor(value, dtype=torch.float64)
        self._values[tag].append(value.detach())

    def stacked(self) -> tuple[tuple[str, ...], Tensor]:
        """Return the tags and the latest scalar of each, as `add_all` takes them."""
        return tuple(self._values), torch.stack([values[-1] for values in self._values.values()])

    def add_all(self, tags: tuple[str, ...], values: Tensor) -> None:
        """Record one scalar for each tag, from a single tensor."""
        self._rows[tags].append(values)

    def means(self) -> dict[str, float]:
        """Return each tag's mean. This waits for the device."""
        columns = defaultdict(list, {tag: [torch.stack(v)] for tag, v in self._values.items()})
        for tags, rows in self._rows.items():
            for tag, column in zip(tags, torch.stack(rows, 1), strict=True):
                columns[tag].append(column)
        return {tag: torch.cat(parts).mean().item() for tag, parts in columns.items()}
