"""A run's statistics on disk: its two datasets, and each behavior's TensorBoard events."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from playfleet.runs.folder import RunFolder
from playfleet.runs.metrics import tensorboard
from playfleet.runs.metrics.aggregate import Period
from playfleet.runs.metrics.parquet import (
    EPISODES,
    METRICS,
    Dataset,
    WriteOnceDataset,
    combine_truncations,
)
from playfleet.runs.names import file_name

STORED_EVENT_BYTES = 2**20  # a store cannot append, so a file that grows is sent whole each time


class Statistics:
    """Holds a run's new statistics until a `flush` has written them."""

    def __init__(self, folder: RunFolder) -> None:
        self._folder = folder
        dataset = WriteOnceDataset if folder.is_remote else Dataset
        self._episodes = dataset(folder.episodes, EPISODES)
        self._metrics = dataset(folder.metrics, METRICS)
        self._events: list[tuple[str, tensorboard.Events]] = []  # a behavior's last is its open one
        self._events_truncation_due: Mapping[str, int] | None = None

    def truncate(self, steps: Mapping[str, int]) -> None:
        """Go back to a checkpoint's counts. Each behavior must then `begin` again."""
        self._episodes.truncate(steps)
        self._metrics.truncate(steps)
        for behavior, each in self._events:
            each.forget_after(steps.get(behavior, 0))
        self._events_truncation_due = combine_truncations(steps, self._events_truncation_due)

    def begin(self, behavior: str, steps: int, settings: str) -> None:
        """Start a new event file for a behavior, which shows its `settings` as text."""
        size = STORED_EVENT_BYTES if self._folder.is_remote else math.inf
        folder = self._folder.behavior(behavior)
        self._events.append((behavior, tensorboard.Events(folder, steps, settings, size)))

    def add_episodes(self, rows: Sequence[Sequence[Any]]) -> None:
        """Add rows to the episodes."""
        self._episodes.append(rows)

    def add_periods(self, behavior: str, periods: Sequence[Period], now: float) -> None:
        """Add a behavior's periods to the metrics and to its events."""
        self._metrics.append(
            [(behavior, p.step, now, *item) for p in periods for item in p.scalars.items()]
        )
        if open_events := dict(self._events).get(behavior):
            for period in periods:
                open_events.add(period)

    def flush(self, last: bool = False) -> dict[str, OSError]:
        """Write everything. Returns what could not be written, and why; that waits for the next."""
        failures = {}
        for what, write in {
            "the episodes": self._episodes.finish if last else self._episodes.flush,
            "the metrics": self._metrics.finish if last else self._metrics.flush,
            "TensorBoard events": self._flush_events,
        }.items():
            try:
                write()
            except OSError as error:
                failures[what] = error
        return failures

    def _flush_events(self) -> None:
        if self._events_truncation_due is not None:
            steps = {file_name(name): count for name, count in self._events_truncation_due.items()}
            for folder in self._folder.behavior_folders():
                tensorboard.truncate(folder, steps.get(folder.name, 0))
            self._events_truncation_due = None
        for _, each in self._events:
            each.flush()
        self._events = list(dict(self._events).items())
