"""The replay buffer: a preallocated ring on the learner's device, with each observation once."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from playfleet.core.errors import PlayfleetError
from playfleet.core.fragment import End, Fragment
from playfleet.learning.data.steps import StepTable
from playfleet.learning.state.format import pack, unpack

ABSURD = 1e9  # products of such numbers come near float32's limit once Adam has squared them

_ROWS_AT_ONCE = 4096


class ReplayBuffer:
    """An episode's last observation takes a slot of its own.

    Slots are written in the order of time, so a step is overwritten before what followed it.
    """

    def __init__(self, layout: StepTable, capacity: int, sequence_length: int) -> None:
        """`layout` gives the columns' types and shapes."""
        self.capacity, self._length = max(capacity, 2), sequence_length
        self.added = 0  # steps, including those since overwritten
        self._written = 0  # slots, likewise; the nth is at n % capacity
        self._newest = layout.following[:0]  # the slots that were written last
        self._open: dict[tuple[int, int], int] = {}  # a stream's next age -> its observation's n
        try:
            self.steps = layout.map(lambda c: c.new_empty(self.capacity, *c.shape[1:]))
        except RuntimeError as error:
            size = sum(c.element_size() * c.shape[1:].numel() for c in layout.columns()) * capacity
            raise PlayfleetError(
                f"A replay buffer of {capacity:,} steps takes {size / 2**30:,.1f} GB, which the "
                f"{layout.real.device} does not have. Lower buffer_size."
            ) from error

    def add(self, fragment: Fragment, steps: StepTable) -> None:
        """`steps` is the stitched fragment, as `StepTable.of` lays it out."""
        last = np.flatnonzero(fragment.ends != End.NONE)
        first = np.concatenate([[0], last[:-1] + 1])
        oldest = self._written + len(steps.real) - self.capacity
        self._open = {key: n for key, n in self._open.items() if n >= oldest}
        keys = zip(fragment.streams[first].tolist(), fragment.ages[first].tolist(), strict=True)
        waiting = np.array([self._open.pop(key, -1) for key in keys])
        joined = first[waiting >= 0]

        # A piece that continues a stream starts in the slot that already holds its observation.
        order = np.insert(np.arange(len(fragment)), last + 1, len(fragment) + np.arange(len(last)))
        order = order[~np.isin(order, joined)]
        numbers = np.empty(len(steps.real), np.int64)
        numbers[order] = self._written + np.arange(len(order))
        numbers[joined] = waiting[waiting >= 0]

        begins = np.zeros(len(numbers), bool)
        begins[: len(fragment)] = fragment.ages % self._length == 0
        begins[first[waiting < 0]] = True
        device = steps.real.device
        self._write(
            replace(steps, begins=torch.from_numpy(begins).to(device)), torch.from_numpy(numbers)
        )
        self.added += len(fragment)

        is_open = fragment.ends[last] == End.OPEN
        rows = last[is_open]
        keys = zip(fragment.streams[rows].tolist(), (fragment.ages[rows] + 1).tolist(), strict=True)
        self._open.update(zip(keys, numbers[len(fragment) :][is_open].tolist(), strict=True))

    def starts(self) -> Tensor:
        """The slots at which a sequence can be drawn."""
        return self.steps.begins[: self._written].nonzero().squeeze(1)

    def evict(self) -> None:
        """Drop every step with an absurd number in it or after it; failing that, the newest."""
        held = self.steps.map(lambda column: column[: self._written])

        def absurd(columns: list[Tensor]) -> Tensor:
            found = torch.zeros_like(held.real)
            for column in columns:
                if column.is_floating_point():
                    found |= (column.abs() > ABSURD).unsqueeze(-1).flatten(1).any(1)
            return found

        seen = absurd(held.observations)
        dropped = seen | seen[held.following] | absurd([held.rewards, held.continuous])
        if not dropped.any():
            dropped[self._newest] = True
        for values in held.observations:
            values[seen] = 0
        for column in (held.real, held.begins, held.rewards, held.continuous):
            column[dropped] = 0
        held.following[dropped] = dropped.nonzero().squeeze(1)

    def to_bytes(self) -> bytes:
        oldest = max(self._written - self.capacity, 0)
        slots = torch.arange(oldest, self._written) % self.capacity
        held = self.steps.map(lambda column: column.cpu()[slots])  # a GPU has no room for a copy
        held.following.sub_(oldest).remainder_(self.capacity)
        return pack({str(i): column for i, column in enumerate(held.columns())}, added=self.added)

    def load(self, saved: bytes) -> None:
        """Take the newest steps that fit. Raises PlayfleetError if they are damaged or differ."""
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
        self._write(steps, torch.arange(len(steps.real)))
        self.added, self._newest = content["added"], self.steps.following[:0]

    def _write(self, steps: StepTable, numbers: Tensor) -> None:
        """Slot i of `steps` becomes the `numbers[i]`th of the ring."""
        written = self._written + int((numbers >= self._written).sum())
        numbers = numbers.to(steps.real.device)
        kept, slots = (
            (numbers >= written - self.capacity).nonzero().squeeze(1),
            numbers % self.capacity,
        )
        linked = replace(steps, following=slots[steps.following])
        for column, values in zip(self.steps.columns(), linked.columns(), strict=True):
            for rows in kept.split(_ROWS_AT_ONCE):  # a saved buffer comes from the CPU in parts
                column[slots[rows].to(column.device)] = values[rows].to(column.device)
        self._newest, self._written = slots[kept], written
