"""Rows of several arrays that read as one, so that a buffer's images need not be copied."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from playfleet.core.arrays import Ints


class JoinedRows:
    """`np.concatenate(parts)[order]` for a permutation, with the rows left where they are.

    It has as much of an array's interface as the learner uses on a fragment's observations.
    """

    def __init__(self, parts: Sequence[NDArray[Any]], order: Ints) -> None:
        self._parts, self._order = list(parts), order
        self._starts = np.cumsum([0, *map(len, parts)])
        self.shape, self.dtype = (len(order), *parts[0].shape[1:]), parts[0].dtype

    def __len__(self) -> int:
        return len(self._order)

    def __getitem__(self, indices: Ints) -> NDArray[Any]:
        """Gather these rows into a new array."""
        sources = self._order[indices]
        parts = np.searchsorted(self._starts, sources, "right") - 1
        places = zip(parts.tolist(), (sources - self._starts[parts]).tolist(), strict=True)
        gathered = np.empty((len(sources), *self.shape[1:]), self.dtype)
        for row, (part, place) in enumerate(places):  # rows are large, so the loop costs little
            gathered[row] = self._parts[part][place]
        return gathered

    def followed_by(self, more: NDArray[Any]) -> "JoinedRows":
        """Return these rows, and then those of `more`."""
        order = np.concatenate([self._order, len(self) + np.arange(len(more))])
        return JoinedRows([*self._parts, more], order)

    def placed_parts(self) -> Iterator[tuple[Ints, NDArray[Any]]]:
        """Yield each part, after the indices that its rows have here."""
        return zip(np.split(np.argsort(self._order), self._starts[1:-1]), self._parts, strict=True)

    def min(self, axis: int) -> NDArray[Any]:
        """Compute the elementwise minimum of the rows. `axis` must be 0."""
        return self._reduced(np.minimum, axis)

    def max(self, axis: int) -> NDArray[Any]:
        """Compute the elementwise maximum of the rows. `axis` must be 0."""
        return self._reduced(np.maximum, axis)

    def _reduced(self, function: np.ufunc, axis: int) -> NDArray[Any]:
        assert axis == 0
        first, *others = (part for part in self._parts if len(part))
        result: NDArray[Any] = function.reduce(first)
        for part in others:
            function(result, function.reduce(part), out=result)
        return result
