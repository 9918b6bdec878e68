"""Which episodes an evaluation counts. That is settled as each begins, before its length is known.

The first N episodes to finish hold too many short ones. So the N are dealt out to the agents'
slots beforehand, and each slot contributes its own first ones, however long they take.
"""

from collections.abc import Hashable
from dataclasses import dataclass
from itertools import takewhile

PATIENCE = 20  # episodes for every slot, after which one that has stayed empty is given to another


def share(total: int, parts: int, index: int) -> int:
    """One of `parts` nearly equal parts of `total`."""
    return total // parts + (index < total % parts)


@dataclass(slots=True, eq=False)
class _Slot:
    index: int
    agent: Hashable = None  # the latest to play in it
    taken: int = 0  # of its share; the episode under way included
    counting: bool = False


class Slots:
    """An agent keeps its slot from episode to episode, and a new agent takes over an empty one."""

    def __init__(self) -> None:
        self.owed = 0  # episodes that have yet to end
        self._empty: dict[_Slot, int] = {}  # since how many episodes had begun; oldest first
        self._of: dict[Hashable, _Slot] = {}
        self._count = self._begun = self._ended = self._under_way = 0

    def begin(self, agent: Hashable, whole: bool) -> bool:
        """Whether this agent's episode will count. It is not `whole` if its start was missed."""
        self.end(agent, whole=False)  # if a bad number has cut its last one
        self._begun += 1
        slot = self._seat(agent)
        slot.counting = whole and self._has_share(slot)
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
        slot.counting = False
        self._empty.setdefault(slot, self._begun)
        return slot.index

    def vacate(self) -> None:
        """Every agent has gone. What is still owed is dealt out anew."""
        self._empty, self._of = {}, {}
        self._count = self._begun = self._ended = self._under_way = 0

    def _has_share(self, slot: _Slot) -> bool:
        due = share(self._ended + self.owed, self._count, slot.index)
        return slot.taken < due and self._under_way < self.owed

    def _seat(self, agent: Hashable) -> _Slot:
        slot = self._of.get(agent)
        if slot is None:  # agents tend to come in the order in which their forerunners left
            slot = next(iter(self._empty), None) or self._new_slot()
        elif not self._has_share(slot):
            long_ago = self._begun - PATIENCE * self._count
            deserted = takewhile(lambda each: self._empty[each] <= long_ago, self._empty)
            own, slot = slot, next(filter(self._has_share, deserted), slot)
            own.agent = None
        self._empty.pop(slot, None)
        self._of.pop(slot.agent, None)
        slot.agent, self._of[agent] = agent, slot
        return slot

    def _new_slot(self) -> _Slot:
        self._count += 1
        return _Slot(self._count - 1)
