"""Which of a behavior's past weights a score belongs to, and whether they are its best. Pure."""

from statistics import fmean, median_low
from typing import NamedTuple

from playfleet_cluster.reporting.scoring import UNKNOWN_VERSION, Window

MAX_CANDIDATES = 8  # the learner holds a copy of the networks for each


class Candidate(NamedTuple):
    version: int
    steps: int


def version_behind(window: Window, newest: bool) -> float:
    """The version of the weights that earned a window's score.

    Several versions play a window, while the policy improves or collapses. Those in the middle of
    its best quarter are at least as good as its mean either way. A rating sums up all matches so
    far, and belongs to the `newest` quarter.
    """
    samples = sorted(window.samples, key=lambda sample: sample.version, reverse=True)
    quarters = [samples[len(samples) * n // 4 : len(samples) * (n + 1) // 4] for n in range(4)]
    chosen = quarters[0] if newest else max(quarters, key=lambda q: fmean(s.paid for s in q))
    return median_low(sample.version for sample in chosen)


class Candidates:
    """The past weights that the learner keeps, because their episodes are still being scored."""

    def __init__(self) -> None:
        self._kept: list[Candidate] = []  # oldest first

    @property
    def steps(self) -> set[int]:
        return {candidate.steps for candidate in self._kept}

    def add(self, candidate: Candidate, window: Window | None) -> None:
        """Drop those from before the window, and then thin the rest out evenly."""
        versions = [s.version for s in window.samples] if window else []
        oldest = min((v for v in versions if v != UNKNOWN_VERSION), default=UNKNOWN_VERSION)
        kept = [*self._kept, candidate]
        while len(kept) > 1 and kept[1].version <= oldest:
            del kept[0]
        if len(kept) > MAX_CANDIDATES:
            inner = range(1, len(kept) - 1)
            del kept[min(inner, key=lambda n: kept[n + 1].version - kept[n - 1].version)]
        self._kept = kept

    def nearest(self, version: float) -> Candidate | None:
        """None if those weights are from before a resume or a rollback, and so are gone."""
        if version == UNKNOWN_VERSION or not self._kept:
            return None
        return min(self._kept, key=lambda candidate: abs(candidate.version - version))
