"""SAC's replay buffer: a preallocated ring on the learner's device."""

import threading
import weakref
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from playfleet.core.errors import PlayfleetError
from playfleet.core.fragment import End, Fragment
from playfleet.learning.data.steps import StepTable
from playfleet.learning.state.format import pack, unpack

OUTLIER_LIMIT = 1e9  # products of such numbers come near float32's limit once Adam has squared them

PART_BYTES = 2**21  # a buffer is saved, loaded and searched in parts of this size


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
        self._loaded = 0  # rows of a saved buffer, until its last part has come
        self._saving: weakref.WeakSet[_Save] = weakref.WeakSet()
        self.rows_per_part = max(PART_BYTES // layout.row_bytes(), 1)
        try:
            self.steps = layout.map(lambda c: c.new_empty(self.capacity, *c.shape[1:]))
        except RuntimeError as error:
            size = layout.row_bytes() * capacity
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
                    for rows, flags in zip(
                        *(c.split(self.rows_per_part) for c in (column, found)), strict=True
                    ):
                        flags.logical_or_(
                            (rows.abs() > OUTLIER_LIMIT).unsqueeze(-1).flatten(1).any(1)
                        )
            return found

        bad_observation = has_outlier(stored.observations)
        dropped = (
            bad_observation
            | bad_observation[stored.next_index]
            | has_outlier([stored.rewards, stored.continuous])
        )
        if not dropped.any():
            dropped[self._newest] = True
        self._before_change(dropped.nonzero().squeeze(1))
        for values in stored.observations:
            values[bad_observation] = 0
        for column in (stored.valid, stored.sequence_start, stored.rewards, stored.continuous):
            column[dropped] = 0
        stored.next_index[dropped] = dropped.nonzero().squeeze(1)

    def save(self) -> Iterator[bytes]:
        """Return the parts of the buffer as it is now, oldest first.

        Another thread may read them while steps are added.
        """
        parts = _Save(self.steps, self._written, self.added, self.rows_per_part)
        self._saving.add(parts)
        return parts

    def load(self, part: bytes) -> None:
        """Load the next saved part into a new buffer, which stays empty until the last has come.

        The newest steps that fit are kept. Raises PlayfleetError if damaged or mismatched.
        """
        content = unpack(part, "The saved replay buffer")
        columns = list(content["tensors"].values())
        if [(c.dtype, c.shape[1:]) for c in columns] != [
            (c.dtype, c.shape[1:]) for c in self.steps.columns()
        ]:
            raise PlayfleetError(
                "The saved replay buffer holds other observations than the game's."
            )
        if content.get("first", 0) != self._loaded:  # versions before 0.3.0 saved a single part
            raise PlayfleetError("The saved replay buffer lacks a part.")
        remaining = iter(columns)
        steps = self.steps.map(lambda _: next(remaining))
        positions = self._loaded + torch.arange(len(steps.valid))
        self._loaded += len(positions)
        self._store(steps, positions, steps.next_index, self._loaded)
        if self._loaded == content.get("rows", self._loaded):
            self.added, self._written = content["added"], self._loaded

    def _write(self, steps: StepTable, positions: Tensor) -> None:
        """Write row i of `steps` to the ring's position `positions[i]`."""
        written = self._written + int((positions >= self._written).sum())
        positions = positions.to(steps.valid.device)
        self._newest = self._store(steps, positions, positions[steps.next_index], written)
        self._written = written

    def _store(self, steps: StepTable, positions: Tensor, following: Tensor, end: int) -> Tensor:
        """Copy in the rows that a ring written up to `end` still holds. Returns their indices."""
        kept = (positions >= end - self.capacity).nonzero().squeeze(1)
        indices = positions % self.capacity
        self._before_change(indices[kept])
        linked = replace(steps, next_index=following % self.capacity)
        for column, values in zip(self.steps.columns(), linked.columns(), strict=True):
            for rows in kept.split(self.rows_per_part):
                column[indices[rows].to(column.device)] = values[rows].to(column.device)
        return indices[kept]

    def _before_change(self, indices: Tensor) -> None:
        for parts in list(self._saving):
            parts.keep(indices)


class _Save(Iterator[bytes]):
    """The parts of a ring at one moment, by copy on write.

    A part is serialized when it is asked for, or else just before one of its rows changes. A ring
    overwrites its oldest rows, which are read first, so few parts are ever kept.
    """

    def __init__(self, steps: StepTable, written: int, added: int, rows_per_part: int) -> None:
        self._steps, self._added, self._size = steps, added, rows_per_part
        self._capacity = len(steps.valid)
        self._rows = min(written, self._capacity)
        self._oldest = written - self._rows  # its position
        self._count = max(-(-self._rows // rows_per_part), 1)
        self._next = 0
        self._kept: dict[int, bytes] = {}
        self._lock = threading.Lock()

    def __next__(self) -> bytes:
        with self._lock:
            if self._next == self._count:
                raise StopIteration
            part = self._kept.pop(self._next, None) or self._serialize(self._next)
            self._next += 1
            return part

    def keep(self, indices: Tensor) -> None:
        """Serialize the unread parts that hold these rows, which are about to change."""
        rows = (indices - self._oldest) % self._capacity
        with self._lock:
            for number in (rows[rows < self._rows] // self._size).unique().tolist():
                if number >= self._next and number not in self._kept:
                    self._kept[number] = self._serialize(number)

    def _serialize(self, number: int) -> bytes:
        first = number * self._size
        rows = torch.arange(first, min(first + self._size, self._rows))
        indices = ((self._oldest + rows) % self._capacity).to(self._steps.valid.device)
        part = self._steps.map(lambda column: column.index_select(0, indices))
        part.next_index.sub_(self._oldest).remainder_(self._capacity)
        columns = {str(i): column for i, column in enumerate(part.columns())}
        return pack(columns, added=self._added, first=first, rows=self._rows)
