"""Statistics sinks: users' own writers, and the trackers."""

import logging
import queue
import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, Protocol

from playfleet.core.errors import UsageError
from playfleet.runs.metrics.aggregate import Period
from playfleet.runs.metrics.trackers import trackers_for
from playfleet.runs.summary import Summary
from playfleet.settings.plugins import load_class
from playfleet.settings.schema import RunSettings
from playfleet.settings.uris import without_credentials

log = logging.getLogger(__name__)

BACKLOG = 1000  # deliveries; a sink that is further behind misses some
CLOSE_SECONDS = 30.0


class StatisticsSink(Protocol):
    """A user's class that receives the statistics, from `fleet_settings.statistics_sinks`."""

    def __init__(self, settings: dict[str, Any]) -> None:
        """`settings` is what `playfleet check --json` prints."""

    def write(self, behavior: str, step: int, values: Mapping[str, float]) -> None:
        """Take one period's values, by TensorBoard tag. After a rollback, steps come again."""

    def close(self) -> None:
        """Finish, at the end of the run."""


class _Receiver(Protocol):
    def write(self, behavior: str, step: int, values: Mapping[str, float]) -> None: ...

    def close(self) -> None: ...


def open_sinks(
    settings: RunSettings, token: str, read_summary: Callable[[], Summary | None]
) -> list["SinkThread"]:
    """Start the user's own sinks and the trackers. Raises UsageError."""
    trackers = trackers_for(settings, token, read_summary)
    own = [own_sink(reference, settings) for reference in settings.fleet_settings.statistics_sinks]
    return own + [SinkThread(tracker.title, tracker) for tracker in trackers]


def own_sink(reference: str, settings: RunSettings) -> "SinkThread":
    """Make and start a user's sink. Raises UsageError."""
    kind, title = load_class(reference), f"The statistics sink {reference}"
    try:
        return SinkThread(title, kind(settings.model_dump(mode="json")))
    except Exception as error:
        raise UsageError(
            f"{title} could not be made: {error!r}. It needs "
            "__init__(settings), write(behavior, step, values) and close()."
        ) from error


class SinkThread:
    """Feeds one sink on a thread of its own, so that a stalled one holds up no checkpoint."""

    def __init__(self, title: str, sink: _Receiver) -> None:
        """`title` begins each warning."""
        self._title, self._write, self._close = title, sink.write, sink.close
        self._jobs: queue.Queue[Callable[[], None] | None] = queue.Queue()
        self._warned = False
        self._thread = threading.Thread(target=self._work, daemon=True)
        self._thread.start()

    def feed(self, behavior: str, periods: Sequence[Period]) -> None:
        """Queue periods for the sink, or drop them if it is far behind."""
        if self._jobs.qsize() < BACKLOG:
            self._jobs.put(partial(self._write_all, behavior, periods))
        else:
            self._warn("cannot keep up, and misses summaries")

    def close(self) -> None:
        """Close the sink, and wait up to `CLOSE_SECONDS` for it."""
        self._jobs.put(self._close)
        self._jobs.put(None)
        with suppress(KeyboardInterrupt):
            self._thread.join(CLOSE_SECONDS)
        if self._thread.is_alive():
            log.warning("%s is left before it has finished.", self._title)

    def _write_all(self, behavior: str, periods: Sequence[Period]) -> None:
        for period in periods:
            self._attempt(partial(self._write, behavior, period.step, dict(period.scalars)))

    def _work(self) -> None:
        while job := self._jobs.get():
            self._attempt(job)

    def _attempt(self, job: Callable[[], None]) -> None:
        try:
            job()
        except Exception as error:
            self._warn(f"failed with {without_credentials(repr(error))}")

    def _warn(self, predicate: str) -> None:
        if not self._warned:
            self._warned = True
            log.warning("%s %s. Training goes on.", self._title, predicate)
