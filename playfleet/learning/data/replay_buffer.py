"""SAC's replay buffer: a preallocated ring on the learner's device."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from playfleet.core.errors import PlayfleetError
from playfleet.core.fragment import End, Fragment
from playfleet.learning.data.steps import StepTable
from playfleet.learning.state.format import pack, unpack

OUTLIER_LIMIT = 1e9  # products of such numbers come near float32's limit once Adam has squared them

_ROW_CHUNK = 4096


class ReplayBuffer:
    """A ring of steps, in which each observation is stored once.

    A step points to the row of its next observation, so an episode's last observation takes a row
    of its own. Rows are written in order of time, so a step is overwritten before its next
    observation is. A row's position counts all rows ever written; its index is that modulo the
    capacity.
    """

    def __init__(self, layout: StepTable, capacity: int, sequence_length: int) -> None:
        """`layout` gives the columns' types and shapes."""
        self.capacity, self._length = max(capacity, 2), sequence_length
        self.added = 0  # steps, including those since overwritten
        self._written = 0  # rows, likewise
        self._newest = layout.next_index[:0]  # the rows that were written last
        self._open: dict[tuple[int, int], int] = {}  # (stream, next timestep) -> its row's position
        try:
            self.steps = layout.map(lambda c: c.new_empty(self.capacity, *c.shape[1:]))
        except RuntimeError as error:
            size = sum(c.element_size() * c.shape[1:].numel() for c in layout.columns()) * capacity
            raise PlayfleetError(
                f"A replay buffer of {capacity:,} steps takes {size / 2**30:,.1f} GB, which the "
                f"{layout.valid.device} does not have. Lower buffer_size."
            ) from error

    def add(self, fragment: Fragment, steps: StepTable) -> None:
        """Append a stitched fragment. `steps` is its `StepTable.from_fragment`."""
        last = np.flatnonzero(fragment.ends != End.NONE)
        first = np.concatenate([[0], last[:-1] + 1])
        oldest = self._written + len(steps.valid) - self.capacity
        self._open = {key: n for key, n in self._open.items() if n >= oldest}
        keys = zip(
            fragment.streams[first].tolist(), fragment.timesteps[first].tolist(), strict=True
        )
        waiting = np.array([self._open.pop(key, -1) for key in keys])
        joined = first[waiting >= 0]

        # A piece that continues a stream starts in the row that already holds its observation.
        order = np.insert(np.arange(len(fragment)), last + 1, len(fragment) + np.arange(len(last)))
        order = order[~np.isin(order, joined)]
        positions = np.empty(len(steps.valid), np.int64)
        positions[order] = self._written + np.arange(len(order))
        positions[joined] = waiting[waiting >= 0]

        sequence_start = np.zeros(len(positions), bool)
        sequence_start[: len(fragment)] = fragment.timesteps % self._length == 0
        sequence_start[first[waiting < 0]] = True
        device = steps.valid.device
        self._write(
            replace(steps, sequence_start=torch.from_numpy(sequence_start).to(device)),
            torch.from_numpy(positions),
        )
        self.added += len(fragment)

        is_open = fragment.ends[last] == End.OPEN
        rows = last[is_open]
        keys = zip(
            fragment.streams[rows].tolist(), (fragment.timesteps[rows] + 1).tolist(), strict=True
        )
        self._open.update(zip(keys, positions[len(fragment) :][is_open].tolist(), strict=True))

    def starts(self) -> Tensor:
        """Return the indices at which a sampled sequence may start."""
        return self.steps.sequence_start[: self._written].nonzero().squeeze(1)

    def evict(self) -> None:
        """Drop steps that hold or lead to a value beyond OUTLIER_LIMIT, or else the newest."""
        stored = self.steps.map(lambda column: column[: self._written])

        def has_outlier(columns: list[Tensor]) -> Tensor:
            found = torch.zeros_like(stored.valid)
            for column in columns:
                if column.is_floating_point():
                    found |= (column.abs() > OUTLIER_LIMIT).unsqueeze(-1).flatten(1).any(1)
            return found

        bad_observation = has_outlier(stored.observations)
        dropped = (
            bad_observation
            | bad_observation[stored.next_index]
            | has_outlier([stored.rewards, stored.continuous])
        )
        if not dropped.any():
            dropped[self._newest] = True
        for values in stored.observations:
            values[bad_observation] = 0
        for column in (stored.valid, stored.sequence_start, stored.rewards, stored.continuous):
            column[dropped] = 0
        stored.next_index[dropped] = dropped.nonzero().squeeze(1)

    def to_bytes(self) -> bytes:
        """Serialize the stored rows, oldest first."""
        oldest = max(self._written - self.capacity, 0)
        indices = torch.arange(oldest, self._written) % self.capacity
        # Reorder on the CPU, since a GPU has no room for a second copy.
        stored = self.steps.map(lambda column: column.cpu()[indices])
        stored.next_index.sub_(oldest).remainder_(self.capacity)
        return pack({str(i): column for i, column in enumerate(stored.columns())}, added=self.added)

    def load(self, saved: bytes) -> None:
        """Load the newest saved steps that fit. Raises PlayfleetError if damaged or mismatched."""
        content = unpack(saved, "The saved replay buffer")
        columns = list(content["tensors"].values())
        if [(c.dtype, c.shape[1:]) for c in columns] != [
            (c.dtype, c.shape[1:]) for c in self.steps.columns()
        ]:
            raise PlayfleetError(
                "The saved replay buffer holds other observations than the game's."
            )
        remaining = iter(columns)
        steps = self.steps.map(lambda _: next(remaining))
        self._write(steps, torch.arange(len(steps.valid)))
        self.added, self._newest = content["added"], self.steps.next_index[:0]

    def _write(self, steps: StepTable, positions: Tensor) -> None:
        """Write row i of `steps` to the ring's position `positions[i]`."""
        written = self._written + int((positions >= self._written).sum())
        positions = positions.to(steps.valid.device)
        kept = (positions >= written - self.capacity).nonzero().squeeze(1)
        indices = positions % self.capacity
        linked = replace(steps, next_index=indices[steps.next_index])
        for column, values in zip(self.steps.columns(), linked.columns(), strict=True):
            for rows in kept.split(_ROW_CHUNK):  # a saved buffer comes from the CPU in parts
                column[indices[rows].to(column.device)] = values[rows].to(column.device)
        self._newest, self._written = indices[kept], written
