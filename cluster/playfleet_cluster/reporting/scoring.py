"""A behavior's score in training: the mean of own plus group returns in recent episodes.

The user may name a statistic to be scored in the same way.

The episodes that finish first are the short ones, so a plain mean of the latest is biased. Here
every slot (see `playfleet.rollout.slots`) has the same weight, as in an evaluation, and the score
waits until each slot has finished an episode.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import zip_longest
from statistics import fmean
from typing import NamedTuple

from playfleet.core.lease import Episode, FragmentInfo
from playfleet.core.measure import Measure
from playfleet.rollout.slots import SLOT_IDLE_LIMIT
from playfleet_cluster.reporting.measuring import Values

# The window is the last tenth of the episodes, within these bounds. It grows because the highest
# of many means is too high by a few of their standard errors, and a long run makes many.
MIN_WINDOW, MAX_WINDOW = 100, 1000
# A slot is left out once its episode has lasted this many times the mean, and an engine once the
# others have each delivered this often without it.
PATIENCE = 100
UNKNOWN_VERSION = -1.0

_REFRESHES_A_ROUND = 3  # in which each engine delivers once
_NO_VALUES: Values = {}


class Sample(NamedTuple):
    """One episode's part in a score."""

    total_return: float  # its own rewards and its group's
    own: float = 0.0  # without the group's rewards
    version: float = UNKNOWN_VERSION  # of the weights that played it
    values: Mapping[Measure, float] = _NO_VALUES  # those that it has of the statistics in use


@dataclass(frozen=True, slots=True)
class Window:
    """The episodes behind a score, and their mean."""

    mean: float
    samples: list[Sample]  # newest first, taking the slots in turn
    size: float  # how many equally weighted episodes would give so exact a mean (Kish's size)
    statistic: Measure | None = None  # that is the score, in place of the return
    measured: float | None = None  # its mean, once an episode has had it

    def mean_score(self, samples: Sequence[Sample]) -> float:
        """The plain mean of some of its samples, by what is scored."""
        if self.statistic is None:
            return fmean(sample.total_return for sample in samples)
        mean = _mean_of(self.statistic, [samples])
        return -math.inf if mean is None else mean

    @property
    def full(self) -> bool:
        """Whether it is evidence enough to name a best policy."""
        is_measured = self.statistic is None or self.measured is not None
        return is_measured and round(self.size) >= MIN_WINDOW


@dataclass(slots=True)
class _SlotHistory:
    since: float  # by its engine's clock: when it appeared, or last finished an episode
    playing: bool = False
    samples: list[Sample] = field(default_factory=list)  # oldest first
    held: list[Sample] = field(default_factory=list)  # until its engine's slots all have one


@dataclass(slots=True)
class _EngineHistory:
    generation: int | None = None
    clock: float = 0.0  # steps for each slot
    delivered_at: int = 0  # by the scoreboard's count of deliveries
    holding: bool = True
    slots: dict[int, _SlotHistory] = field(default_factory=dict)


class Scoreboard:
    """Scores one behavior, in one lesson of one game."""

    def __init__(
        self,
        carried: Sequence[Sample] = (),
        earlier: int = 0,
        keep: int = 0,
        statistic: Measure | None = None,
    ) -> None:
        """`carried` is the window of a checkpoint, made after `earlier` episodes of this lesson.

        New episodes push it out. `keep` is the most episodes that `own_return` will be asked for.
        A `statistic` is scored too, with the same weights.
        """
        self.count = 0  # episodes that were added
        self.window: Window | None = None
        self._carried, self._earlier = list(carried), earlier
        self._statistic = statistic
        self._keep = max(keep, MAX_WINDOW)
        self._engines: dict[int, _EngineHistory] = {}
        self._deliveries = self._slot_count = 0
        self._refreshed_at = 0, 0  # by the counts of episodes and of deliveries
        self._mean_length = math.inf  # of late
        self._counted: list[list[Sample]] = []  # by slot, as of the last refresh
        self._counted_episodes = 0
        self._means: dict[tuple[Measure | None, int], float | None] = {}  # of those; None: return

    def anew(self) -> "Scoreboard":
        """Return an empty one, for another lesson or game."""
        return Scoreboard(keep=self._keep, statistic=self._statistic)

    def add(self, engine: int, info: FragmentInfo, values: Sequence[Values] = ()) -> None:
        """Add the episodes that an engine has played in this lesson, with any `values` of each."""
        table = self._engines.setdefault(engine, _EngineHistory())
        self._deliveries = table.delivered_at = self._deliveries + 1
        table.clock += info.steps / max(len(table.slots), len(info.playing), 1)
        if table.generation != info.generation:
            self._restart(table, info.generation)
        for index, episode in enumerate(info.episodes):
            if episode.start.generation == table.generation:
                self._count(episode, values[index] if values else _NO_VALUES, table)
        for slot in table.slots.values():
            slot.playing = False
        for index in info.playing:
            self._slot(table, index).playing = True
        self._release(table)
        # A refresh visits every slot, so it waits for news from a share of the slots and engines.
        episodes, deliveries = self._refreshed_at
        has_news = self.count - episodes >= self._slot_count / MIN_WINDOW
        if has_news and self._deliveries - deliveries >= len(self._engines) // _REFRESHES_A_ROUND:
            self.refresh()

    def refresh(self) -> None:
        """Bring `window` up to date, unless a slot has yet to finish its first episode."""
        self._refreshed_at = self.count, self._deliveries
        size = min(max((self._earlier + self.count) // 10, MIN_WINDOW), MAX_WINDOW)
        slots = list(self._live_slots())
        if any(slot.playing and not slot.samples for slot in slots):
            return
        if counted := [slot.samples for slot in slots if slot.samples]:
            for samples in counted:
                del samples[: -math.ceil(self._keep / len(counted))]
            self._counted = [list(samples) for samples in counted]
            self._counted_episodes, self._means = sum(map(len, counted)), {}
            self.window = self._window(size)

    def own_return(self, episodes: int, at_least: int) -> float | None:
        """The mean of about that many episodes without group rewards, as lessons are judged."""
        if not self._counted or self._counted_episodes < at_least:
            return None
        if (None, episodes) not in self._means:  # a lesson asks after every lease
            slots = self._latest(episodes)
            self._means[None, episodes] = fmean(fmean(s.own for s in latest) for latest in slots)
        return self._means[None, episodes]

    def mean_of(self, measure: Measure, episodes: int) -> float | None:
        """A statistic's mean in about that many episodes, or None if there are fewer."""
        if not self._counted or self._counted_episodes < episodes:
            return None
        if (measure, episodes) not in self._means:
            self._means[measure, episodes] = _mean_of(measure, self._latest(episodes))
        return self._means[measure, episodes]

    def _latest(self, episodes: int) -> list[list[Sample]]:
        """Each slot's equal share of so many episodes, as far as it has them."""
        each = math.ceil(episodes / len(self._counted))
        return [samples[-each:] for samples in self._counted]

    def _window(self, episodes: int) -> Window:
        slots = self._latest(episodes)
        turns = zip_longest(*map(reversed, slots))
        samples = [sample for turn in turns for sample in turn if sample is not None]
        size = len(slots) ** 2 / sum(1 / len(latest) for latest in slots)
        total = size * fmean(fmean(sample.total_return for sample in latest) for latest in slots)
        self._carried = carried = self._carried[: max(0, math.ceil(episodes - size))]
        measured = self._measured(slots, size)
        total, size = total + sum(sample.total_return for sample in carried), size + len(carried)
        return Window(total / size, samples + carried, size, self._statistic, measured)

    def _measured(self, slots: list[list[Sample]], size: float) -> float | None:
        """The scored statistic's mean, over these slots and what is left of a checkpoint's."""
        if self._statistic is None:
            return None
        new, old = (_mean_of(self._statistic, each) for each in (slots, [self._carried]))
        if new is None or old is None:
            return old if new is None else new
        return (size * new + len(self._carried) * old) / (size + len(self._carried))

    def _count(self, episode: Episode, values: Values, table: _EngineHistory) -> None:
        self.count += 1
        slot = self._slot(table, episode.start.slot)
        slot.since = table.clock
        slot.held.append(Sample(episode.total_return, episode.total, episode.version, values))
        mean = self._mean_length if self.count > 1 else 0.0
        self._mean_length = mean + (episode.length - mean) / min(self.count, MAX_WINDOW)

    def _slot(self, table: _EngineHistory, index: int) -> _SlotHistory:
        if index not in table.slots:
            table.slots[index] = _SlotHistory(table.clock)
            self._slot_count += 1
        return table.slots[index]

    def _restart(self, table: _EngineHistory, generation: int) -> None:
        """Wait for this engine's slots again: after a reset, short episodes come first."""
        table.generation, table.holding = generation, True
        for slot in table.slots.values():
            slot.since, slot.held = table.clock, []

    def _release(self, table: _EngineHistory) -> None:
        awaited = (
            slot for slot in table.slots.values() if slot.playing and not self._overdue(table, slot)
        )
        if table.holding and not all(slot.held for slot in awaited):
            return
        table.holding = False
        for slot in table.slots.values():
            slot.samples += slot.held
            slot.held = []

    def _overdue(self, table: _EngineHistory, slot: _SlotHistory) -> bool:
        """Whether it is stuck in an episode, or has been empty for long."""
        lengths = PATIENCE if slot.playing else SLOT_IDLE_LIMIT
        return table.clock - slot.since > lengths * self._mean_length

    def _live_slots(self) -> Iterator[_SlotHistory]:
        """Yield the slots that still play. The others forget their old episodes."""
        for table in self._engines.values():
            absent = self._deliveries - table.delivered_at > PATIENCE * len(self._engines)
            for slot in table.slots.values():
                if absent or self._overdue(table, slot):
                    slot.samples = []
                else:
                    yield slot


def _mean_of(measure: Measure, slots: Sequence[Sequence[Sample]]) -> float | None:
    """Average a statistic over the episodes that have it. A slot's episodes share one weight."""
    total = weight = 0.0
    for samples in slots:
        if values := [each.values[measure] for each in samples if measure in each.values]:
            total += math.fsum(values) / len(samples)
            weight += len(values) / len(samples)
    return total / weight if weight else None
