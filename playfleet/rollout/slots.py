"""Which episodes an evaluation counts. That is settled as each begins, before its length is known.

The first N episodes to finish hold too many short ones. So the N are dealt out to the agents'
slots beforehand, and each slot contributes its own first ones, however long they take.
"""

from collections.abc import Hashable
from dataclasses import dataclass

PATIENCE = 20  # episodes for every slot, after which one that has stayed empty is given to another


def share(total: int, parts: int, index: int) -> int:
    """One of `parts` nearly equal parts of `total`."""
    return total // parts + (index < total % parts)


@dataclass(slots=True)
class _Slot:
    index: int
    agent: Hashable  # the latest to play in it
    taken: int = 0  # of its share; the episode under way included
    counting: bool = False
    empty_since: int | None = None  # in episodes begun; None while its agent plays


class Slots:
    """An agent keeps its slot from episode to episode, and a new agent takes over an empty one."""

    def __init__(self) -> None:
        self.owed = 0  # episodes that have yet to end
        self._slots: list[_Slot] = []
        self._of: dict[Hashable, _Slot] = {}
        self._begun = self._ended = self._under_way = 0

    def begin(self, agent: Hashable, whole: bool) -> bool:
        """Whether this agent's episode will count. It is not `whole` if its start was missed."""
        if agent in self._of and self._of[agent].empty_since is None:
            self.end(agent, whole=False)
        self._begun += 1
        slot = self._seat(agent)
        slot.empty_since, slot.counting = None, whole and self._has_share(slot)
        slot.taken += slot.counting
        self._under_way += slot.counting
        return slot.counting

    def end(self, agent: Hashable, whole: bool) -> int:
        """The agent's slot. An episode that was not seen whole is owed again."""
        slot = self._of.get(agent)
        if slot is None:
            return 0
        if slot.counting:
            self._under_way -= 1
            self._ended += whole
            self.owed -= whole
            slot.taken -= not whole
        slot.empty_since, slot.counting = self._begun, False
        return slot.index

    def vacate(self) -> None:
        """Every agent has gone. What is still owed is dealt out anew."""
        self._slots, self._of = [], {}
        self._begun = self._ended = self._under_way = 0

    def _has_share(self, slot: _Slot) -> bool:
        due = share(self._ended + self.owed, len(self._slots), slot.index)
        return slot.taken < due and self._under_way < self.owed

    def _seat(self, agent: Hashable) -> _Slot:
        own = self._of.get(agent)
        if own and self._has_share(own):
            return own
        before = self._begun - PATIENCE * len(self._slots) if own else self._begun
        empty = [s for s in self._slots if s.empty_since is not None and s.empty_since <= before]
        slot = next(filter(self._has_share, empty), None) or own or next(iter(empty), None)
        if slot is None:
            self._slots.append(slot := _Slot(len(self._slots), agent))
        self._of.pop(slot.agent, None)
        if own:
            own.agent = None
        slot.agent, self._of[agent] = agent, slot
        return slot
