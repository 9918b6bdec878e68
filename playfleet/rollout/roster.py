"""The live agents of one behavior and team, as arrays indexed by slot."""

from collections.abc import Iterator
from itertools import islice

import numpy as np

from playfleet.core.arrays import Ints

NO_DECISION = -1


class Roster:
    """An agent takes a slot with its episode's first report, and frees it with the last."""

    def __init__(self, streams: Iterator[int]) -> None:
        self._streams = streams
        self._slots: dict[int, int] = {}
        self._free: list[int] = []
        self.decision = np.zeros(0, np.int64)  # the recorded one that awaits its outcome
        self.stream = np.zeros(0, np.int64)
        self.age = np.zeros(0, np.int64)
        self.total = np.zeros(0)  # the episode's return; NaN once it is not to be reported
        self.group_total = np.zeros(0)
        self.memory = np.zeros((0, 0), np.float32)

    def __len__(self) -> int:
        return len(self._slots)

    def slots(self, ids: list[int]) -> Ints:
        try:
            return np.fromiter(map(self._slots.__getitem__, ids), np.int64, len(ids))
        except KeyError:
            self._admit([agent for agent in ids if agent not in self._slots])
            return self.slots(ids)

    def release(self, ids: list[int]) -> None:
        slots = [self._slots.pop(agent) for agent in ids if agent in self._slots]
        self.decision[slots] = NO_DECISION
        self._free += slots

    def cut(self, slots: Ints) -> None:
        """Break these agents' streams: nothing that came before is joined to what follows."""
        self.decision[slots] = NO_DECISION
        self.stream[slots] = list(islice(self._streams, len(slots)))
        self.age[slots] = 0
        self.total[slots] = np.nan
        self.memory[slots] = 0

    def size_memory(self, size: int) -> None:
        """Agents appear before the weights that say how much they remember."""
        if self.memory.shape[1] != size:
            self.memory = np.zeros((len(self.decision), size), np.float32)

    def _admit(self, ids: list[int]) -> None:
        if len(ids) > len(self._free):
            self._grow(max(len(ids), len(self.decision)))
        slots = np.array([self._free.pop() for _ in ids], np.int64)
        self._slots.update(zip(ids, slots.tolist(), strict=True))
        self.cut(slots)
        self.total[slots] = self.group_total[slots] = 0

    def _grow(self, extra: int) -> None:
        self._free += range(len(self.decision), len(self.decision) + extra)
        self.decision = np.pad(self.decision, (0, extra), constant_values=NO_DECISION)
        self.stream = np.pad(self.stream, (0, extra))
        self.age = np.pad(self.age, (0, extra))
        self.total = np.pad(self.total, (0, extra))
        self.group_total = np.pad(self.group_total, (0, extra))
        self.memory = np.pad(self.memory, ((0, extra), (0, 0)))
