"""Chooses which of a behavior's past policies a run keeps as its history."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, TypeVar

from playfleet.runs.checkpoints.state import NOT_FETCHED, PastPolicy

T = TypeVar("T")


def thin(items: Sequence[T], size: int, place: Callable[[Any], float] = math.sqrt) -> list[T]:
    """Drop inner items until `size` are left, always the one whose neighbors are closest.

    By default they are steps, placed by their square root, since a policy changes fastest at first.
    """
    kept = list(items)
    while len(kept) > size:
        gaps = {n: place(kept[n + 1]) - place(kept[n - 1]) for n in range(1, len(kept) - 1)}
        del kept[min(gaps, key=gaps.__getitem__, default=0)]
    return kept


class PolicyHistory:
    """One behavior's past policies. With its latest policy, they are at most `size`.

    A new one stays with the learner until the next save, because most are thinned out before that.
    """

    def __init__(self, saved: Iterable[PastPolicy], size: int) -> None:
        self._size = size
        self._policies = {past.steps: past for past in saved}

    @property
    def policies(self) -> tuple[PastPolicy, ...]:
        """The past policies, oldest first."""
        return tuple(self._policies.values())

    @property
    def unfetched(self) -> list[PastPolicy]:
        """Those that only the learner has."""
        return [past for past in self.policies if past.state == NOT_FETCHED]

    def add(self, steps: int, next_steps: int) -> None:
        """Before an update from `steps` to `next_steps`, add the present policy, if trained."""
        if steps:
            self._policies.setdefault(steps, PastPolicy(steps, NOT_FETCHED))
        kept = thin([*self._policies, next_steps], self._size)[:-1]
        self._policies = {each: self._policies[each] for each in kept}

    def fill_in(self, states: Mapping[int, bytes]) -> None:
        """Take the weights of the unfetched policies, from `states` by step."""
        self._policies |= {p.steps: PastPolicy(p.steps, states[p.steps]) for p in self.unfetched}

    def on_written(self, written: Iterable[PastPolicy]) -> None:
        """Let go of the weights that are on disk now."""
        for steps in self._policies.keys() & {past.steps for past in written}:
            self._policies[steps] = PastPolicy(steps)

    def on_learner_lost(self) -> None:
        """Forget the policies that were lost with it."""
        for past in self.unfetched:
            del self._policies[past.steps]
