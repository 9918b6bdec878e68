"""Tracks a behavior's best policy: which past weights a score belongs to, and which to keep."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from statistics import median_low
from typing import NamedTuple

from playfleet.runs.checkpoints.state import NOT_FETCHED, BehaviorCheckpoint, Best
from playfleet_cluster.reporting.scoring import UNKNOWN_VERSION, Window

MAX_CANDIDATES = 8  # the learner holds a copy of the networks for each


class Candidate(NamedTuple):
    """Past weights that may yet turn out to be the best."""

    version: int
    steps: int


def version_behind(window: Window, newest: bool) -> float:
    """Return the version of the weights that earned a window's score.

    Several versions play a window, while the policy improves or collapses. Those in the middle of
    its best quarter are at least as good as its mean either way. A rating sums up all matches so
    far, and belongs to the `newest` quarter.
    """
    samples = sorted(window.samples, key=lambda sample: sample.version, reverse=True)
    quarters = [samples[len(samples) * n // 4 : len(samples) * (n + 1) // 4] for n in range(4)]
    chosen = quarters[0] if newest else max(quarters, key=window.mean_score)
    return median_low(sample.version for sample in chosen)


@dataclass(slots=True)
class BestTracker:
    """One behavior's best policy, the candidates for it, and the bests of earlier lessons."""

    best: Best | None = None
    retired: tuple[Best, ...] = ()  # bests of other lessons or games, until the next save
    _candidates: list[Candidate] = field(default_factory=list)  # oldest first
    _turn: int | None = 0  # self-play: the turn in which the best was rated

    def restore(self, saved: BehaviorCheckpoint | None) -> None:
        """Go back to a checkpoint's best. A new learner has none of the candidates."""
        self.best, self.retired = (saved.best, saved.retired) if saved else (None, ())
        self._candidates = []

    def add_candidate(self, candidate: Candidate, window: Window | None) -> None:
        """Add the present weights. Drop those from before the window, and thin the rest evenly."""
        versions = [sample.version for sample in window.samples] if window else []
        oldest = min((v for v in versions if v != UNKNOWN_VERSION), default=UNKNOWN_VERSION)
        kept = [*self._candidates, candidate]
        while len(kept) > 1 and kept[1].version <= oldest:
            del kept[0]
        if len(kept) > MAX_CANDIDATES:
            inner = range(1, len(kept) - 1)
            del kept[min(inner, key=lambda n: kept[n + 1].version - kept[n - 1].version)]
        self._candidates = kept

    def steps_to_keep(self) -> set[int]:
        """The steps of all past weights that the learner must hold on to.

        A best policy stays with the learner until the next save, because nearly every update
        brings a new one while a policy improves.
        """
        bests = filter(None, (self.best, *self.retired))
        unfetched = {best.steps for best in bests if best.state == NOT_FETCHED}
        return unfetched | {candidate.steps for candidate in self._candidates}

    def consider(
        self, window: Window, rating: float | None, lessons: dict[str, int], turn: int | None
    ) -> bool:
        """Make the weights that earned a score the best, if it is the highest. Returns whether.

        With a `turn`, only scores of that self-play turn are compared.
        """
        version = version_behind(window, newest=rating is not None and not window.statistic)
        if version == UNKNOWN_VERSION or not self._candidates:
            return False  # those weights are from before a resume or a rollback, and are gone
        weights = min(self._candidates, key=lambda candidate: abs(candidate.version - version))
        old, measured = self.best, window.measured
        new = Best(weights.steps, NOT_FETCHED, window.mean, lessons, rating, measured=measured)
        if old and not old.compares_with(new):
            self.retired += (old,)
        elif old and new.score <= old.score and turn in (None, self._turn):
            return False
        self.best, self._turn = new, turn
        return True

    def retire(self) -> None:
        """Set the best aside, because a new lesson or game is scored from scratch."""
        if self.best:
            self.retired += (self.best,)
        self.best, self._candidates = None, []

    def fill_in(self, states: Mapping[int, bytes]) -> None:
        """Give each policy that was still with the learner its weights, from `states` by step."""

        def filled(best: Best) -> Best:
            return replace(best, state=states[best.steps]) if best.state == NOT_FETCHED else best

        self.best = self.best and filled(self.best)
        self.retired = tuple(map(filled, self.retired))

    def forget_retired(self, written: Collection[Best]) -> None:
        """Let go of the retired policies that now have files of their own."""
        self.retired = tuple(best for best in self.retired if best not in written)
