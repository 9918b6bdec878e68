"""The live agents of one behavior and team, by their ids.

Look-ups for a whole exchange take one call. Python loops only over agents that come or go.
"""

from collections.abc import Iterable
from itertools import repeat

import numpy as np

from playfleet.core.arrays import Floats
from playfleet.rollout.fragment_builder import NO_STREAM


class AgentTable:
    """Tracks each live agent's stream and LSTM memory, and whether its episode is reported."""

    def __init__(self) -> None:
        self.streams: dict[int, int] = {}  # of the agents whose last decision was recorded
        self.unreported: set[int] = set()  # agents whose episode will give no return
        self._memories: dict[int, Floats] = {}

    def streams_of(self, ids: list[int]) -> list[int]:
        """Return each agent's stream, or NO_STREAM if it has no recorded step under way."""
        return list(map(self.streams.get, ids, repeat(NO_STREAM)))

    def get_memory(self, ids: list[int], size: int) -> Floats:
        """Return the agents' LSTM memories [agent, size], with zeros for new agents."""
        if not size:
            return np.empty((len(ids), 0), np.float32)
        return np.array(list(map(self._memories.get, ids, repeat(np.zeros(size, np.float32)))))

    def set_memory(self, ids: list[int], memory: Floats) -> None:
        """Store the agents' LSTM memories for their next decision."""
        self._memories.update(zip(ids, memory, strict=True))

    def skip_step(self, ids: list[int]) -> None:
        """Note that these agents take an unrecorded step. They keep their memory."""
        self.unreported.update(ids)
        for agent in self.streams.keys() & ids:
            del self.streams[agent]

    def end_streams(self, ids: Iterable[int]) -> None:
        """End these agents' streams in mid-episode, and clear their memory.

        Their next steps start new streams, and the episode's return is not reported.
        """
        for agent in ids:
            self.release(agent)
            self.unreported.add(agent)

    def release(self, agent: int) -> None:
        """Forget an agent, as at the end of its episode."""
        self.streams.pop(agent, None)
        self._memories.pop(agent, None)
        self.unreported.discard(agent)
