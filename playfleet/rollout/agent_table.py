"""The live agents of one behavior and team, by their ids.

An exchange looks at all of them in one call. Python visits only those that come or go.
"""

from collections.abc import Iterable
from itertools import repeat

import numpy as np

from playfleet.core.arrays import Floats
from playfleet.rollout.fragment_builder import NO_STREAM


class AgentTable:
    def __init__(self) -> None:
        self.streams: dict[int, int] = {}  # of the agents whose last decision was recorded
        self.unreported: set[int] = set()  # agents whose episode will give no return
        self._memories: dict[int, Floats] = {}

    def streams_of(self, ids: list[int]) -> list[int]:
        return list(map(self.streams.get, ids, repeat(NO_STREAM)))

    def recall(self, ids: list[int], size: int) -> Floats:
        """[agent, size]"""
        if not size:
            return np.empty((len(ids), 0), np.float32)
        return np.array(list(map(self._memories.get, ids, repeat(np.zeros(size, np.float32)))))

    def remember(self, ids: list[int], memory: Floats) -> None:
        self._memories.update(zip(ids, memory, strict=True))

    def pass_over(self, ids: list[int]) -> None:
        """These agents take a step that is not recorded."""
        self.unreported.update(ids)
        for agent in self.streams.keys() & ids:
            del self.streams[agent]

    def cut(self, ids: Iterable[int]) -> None:
        """Nothing that came before is joined to what these agents do next."""
        for agent in ids:
            self.release(agent)
            self.unreported.add(agent)

    def release(self, agent: int) -> None:
        self.streams.pop(agent, None)
        self._memories.pop(agent, None)
        self.unreported.discard(agent)
