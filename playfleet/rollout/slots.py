"""Assigns episodes to slots: the places in which a game's agents play one after another.

The first episodes to finish are biased towards short ones, since the long ones are still under way.
Giving every slot the same weight, however many episodes it finishes, removes that bias. Training's
score uses each slot's latest episodes, and an evaluation gives each slot a fixed share in advance.
"""

from collections.abc import Hashable
from dataclasses import dataclass
from itertools import takewhile

from playfleet.core.lease import Episode, EpisodeStart

SLOT_IDLE_LIMIT = 20  # episodes for every slot, after which an empty slot's share goes to another


def share(total: int, parts: int, index: int) -> int:
    """Return the size of part `index`, when `total` is split into nearly equal `parts`."""
    return total // parts + (index < total % parts)


@dataclass(slots=True, eq=False)
class _Slot:
    index: int
    freed_in: int  # the generation in which its last episode ended
    agent: Hashable = None  # the latest to play in it
    start: EpisodeStart | None = None  # of the episode under way
    taken: int = 0  # evaluation: of its share, the episode under way included
    counting: bool = False  # evaluation: the episode under way is one of its share


class Slots:
    """Tracks which agent plays in which slot, and when each episode began.

    An agent keeps its slot from episode to episode, and a new agent takes over an empty one. A
    generation is a stretch of play without a reset, a restart or a new curriculum lesson.
    """

    def __init__(self, generation: int) -> None:
        self.generation = generation
        self._clear()

    @property
    def playing(self) -> list[int]:
        """The slots that have an episode under way."""
        return [slot.index for slot in self._slots if slot.start]

    def begin(self, agent: Hashable, whole: bool, exchange: int) -> bool:
        """Start an agent's episode, and return whether it will be reported.

        It is not `whole` if we missed its start. A game may set an episode up as soon as the last
        one ends, long before it asks for a decision. So the episode belongs to the generation in
        which its slot became free.
        """
        self.end(agent, whole=False)  # in case a NaN has interrupted its last one
        self._begun += 1
        slot = self._choose_slot(agent)
        self._empty.pop(slot, None)
        self._slot_of.pop(slot.agent, None)
        self._slot_of[agent] = slot
        slot.agent, slot.start = agent, EpisodeStart(slot.index, slot.freed_in, exchange)
        return whole

    def end(self, agent: Hashable, whole: bool) -> EpisodeStart | None:
        """Free the agent's slot. Returns how its episode began, or None if it had none."""
        slot = self._slot_of.get(agent)
        if slot is None or slot.start is None:
            return None
        start, slot.start, slot.freed_in = slot.start, None, self.generation
        self._empty[slot] = self._begun
        return start

    def begin_generation(self) -> None:
        """Begin a generation. The episodes under way stay in the last one."""
        self.generation += 1

    def reset(self) -> None:
        """Begin a generation with no agents, after a reset or a restart of the game."""
        self.generation += 1
        self._clear()

    def release(self, finished: list[Episode]) -> list[Episode]:
        """Return the episodes to report now, given those that have just finished."""
        return finished

    def _clear(self) -> None:
        self._slots: list[_Slot] = []
        self._empty: dict[_Slot, int] = {}  # `_begun` when each was freed; oldest first
        self._slot_of: dict[Hashable, _Slot] = {}
        self._begun = 0

    def _choose_slot(self, agent: Hashable) -> _Slot:
        """Return the agent's own slot, or the one that has been empty longest, or a new one."""
        if slot := self._slot_of.get(agent) or next(iter(self._empty), None):
            return slot
        self._slots.append(_Slot(len(self._slots), self.generation))
        return self._slots[-1]


class QuotaSlots(Slots):
    """Slots for an evaluation: each reports its first episodes, up to its share of a quota.

    An episode is held back until all that began no later have finished. Otherwise a crash, which
    interrupts the long episodes, would leave only the short ones of that time in the result.
    """

    def __init__(self, generation: int) -> None:
        super().__init__(generation)
        self.remaining = 0  # episodes that have yet to end
        self._held: list[Episode] = []
        self._interrupted_at: dict[int, float] = {}  # by generation: the earliest start

    def set_quota(self, episodes: int) -> None:
        """Set how many more episodes are to be reported."""
        self.remaining = episodes - len(self._held)

    def begin(self, agent: Hashable, whole: bool, exchange: int) -> bool:
        """Start an agent's episode, which is reported only if its slot has some share left."""
        super().begin(agent, whole, exchange)
        slot = self._slot_of[agent]
        slot.counting = whole and self._has_share(slot)
        if slot.counting:
            slot.taken += 1
            self._under_way += 1
        return slot.counting

    def end(self, agent: Hashable, whole: bool) -> EpisodeStart | None:
        """Free the agent's slot. An episode that was not seen whole does not use up its share."""
        if (slot := self._slot_of.get(agent)) and slot.counting:
            slot.counting = False
            self._under_way -= 1
            if whole:
                self._ended += 1
                self.remaining -= 1
            else:
                slot.taken -= 1
        return super().end(agent, whole)

    def reset(self) -> None:
        """Begin a generation with no agents. The rest of the quota is divided among new slots."""
        self._interrupted_at[self.generation] = self._oldest_start()
        super().reset()

    def release(self, finished: list[Episode]) -> list[Episode]:
        """Return the finished episodes that began before every unfinished or interrupted one."""
        oldest = self._interrupted_at | {self.generation: self._oldest_start()}
        released, waiting = list[Episode](), list[Episode]()
        for episode in self._held + finished:
            if episode.start.exchange < oldest[episode.start.generation]:
                released.append(episode)
            elif episode.start.generation == self.generation:
                waiting.append(episode)
        self._held, self._interrupted_at = waiting, {}
        return released

    def _oldest_start(self) -> float:
        starts = (slot.start.exchange for slot in self._slots if slot.counting and slot.start)
        return min(starts, default=float("inf"))

    def _clear(self) -> None:
        super()._clear()
        self._ended = self._under_way = 0

    def _has_share(self, slot: _Slot) -> bool:
        due = share(self._ended + self.remaining, len(self._slots), slot.index)
        return slot.taken < due and self._under_way < self.remaining

    def _choose_slot(self, agent: Hashable) -> _Slot:
        """Move an agent that has used up its share to a long-empty slot that has not."""
        own = self._slot_of.get(agent)
        if own is None or self._has_share(own):
            return super()._choose_slot(agent)
        long_ago = self._begun - SLOT_IDLE_LIMIT * len(self._slots)
        deserted = takewhile(lambda each: self._empty[each] <= long_ago, self._empty)
        own.agent = None
        return next(filter(self._has_share, deserted), own)
