"""Gives each episode a value of the statistics that a score or a lesson goes by.

An `info` belongs to its episode. A Unity game's statistics belong to none, so the episodes that
end on an engine share what it has recorded since the last ones. The trainer's own figures, such as
the ELO or the entropy, count as they stand when an episode ends.
"""

import logging
import math
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence

from playfleet.core.engine import Aggregation
from playfleet.core.lease import Episode, Statistics
from playfleet.core.measure import Measure, statistics_of
from playfleet.core.tags import SUCCESS
from playfleet.runs.metrics.aggregate import Accumulator

log = logging.getLogger(__name__)

PATIENCE = 300  # episodes without a statistic, after which its name is doubted

Values = dict[Measure, float]


class EpisodeMeasurer:
    """Measures one behavior's episodes."""

    def __init__(self, behavior: str, measures: Collection[Measure]) -> None:
        self._behavior, self._measures = behavior, set(measures)
        self._tells_success = any(measure.names(SUCCESS) for measure in measures)
        self._recorded: dict[int, dict[str, Accumulator]] = defaultdict(dict)  # by engine and tag
        self._standing: dict[str, float] = {}
        self._tags: set[str] = set()  # that have been seen, until they are checked
        self._episodes = 0
        self._updated = self._checked = False

    def note_update(self, metrics: Mapping[str, float]) -> None:
        """Take the learner's latest figures."""
        self._updated = True
        self._standing |= {tag: value for tag, value in metrics.items() if math.isfinite(value)}

    def measure(
        self,
        engine: int,
        episodes: Sequence[Episode],
        recorded: Statistics,
        latest: Mapping[str, float],
    ) -> list[Values]:
        """Return the values of each of a fragment's episodes, or nothing if none is wanted."""
        if not self._measures:
            return []
        pending = self._recorded[engine]
        for (tag, aggregation), values in recorded.items():
            pending.setdefault(tag, Accumulator.of(aggregation)).add(values)
        if not episodes:
            return []
        shared = {**self._standing, **latest, **_share_out(pending, len(episodes))}
        self._check_names(episodes, shared)
        return [self._pick(shared | statistics_of(e, self._tells_success)) for e in episodes]

    def _pick(self, statistics: Mapping[str, float]) -> Values:
        values = ((measure, measure.value_in(statistics)) for measure in self._measures)
        return {measure: value for measure, value in values if value is not None}

    def _check_names(self, episodes: Sequence[Episode], shared: Collection[str]) -> None:
        if self._checked:
            return
        self._tags.update(shared, *(statistics_of(each, tells_success=False) for each in episodes))
        self._episodes += len(episodes)
        self._checked = self._updated and self._episodes >= PATIENCE
        for measure in self._measures if self._checked else ():
            if measure.tag_in(self._tags) is None:
                log.warning(
                    "%s has reported no '%s' in %d episodes, yet is judged by it. %s",
                    *(self._behavior, measure.name, self._episodes, measure.hint(self._tags)),
                )


def _share_out(pending: dict[str, Accumulator], episodes: int) -> dict[str, float]:
    """Empty an engine's statistics. A sum is divided among the episodes, and is then 0 again."""
    shares = {}
    for tag, accumulator in list(pending.items()):
        if accumulator.aggregation is Aggregation.SUM:
            shares[tag], pending[tag] = (
                accumulator.value / episodes,
                Accumulator.of(Aggregation.SUM),
            )
        else:
            shares[tag] = pending.pop(tag).value
    return shares
