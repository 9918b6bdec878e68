"""Users' own statistics writers."""

import logging
import queue
import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, Protocol

from playfleet.core.errors import UsageError
from playfleet.runs.metrics.aggregate import Period
from playfleet.settings.plugins import load_class
from playfleet.settings.schema import RunSettings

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


class SinkThread:
    """Feeds one sink on a thread of its own, so that a stalled one holds up no checkpoint."""

    def __init__(self, reference: str, settings: RunSettings) -> None:
        self._reference, kind = reference, load_class(reference)
        try:
            self._sink: StatisticsSink = kind(settings.model_dump(mode="json"))
            self._write, self._close = self._sink.write, self._sink.close
        except Exception as error:
            raise UsageError(
                f"The statistics sink {reference} could not be made: {error!r}. It needs "
                "__init__(settings), write(behavior, step, values) and close()."
            ) from error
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
            log.warning("The statistics sink %s is left before it has finished.", self._reference)

    def _write_all(self, behavior: str, periods: Sequence[Period]) -> None:
        for period in periods:
            self._write(behavior, period.step, dict(period.scalars))

    def _work(self) -> None:
        while job := self._jobs.get():
            try:
                job()
            except Exception as error:
                self._warn(f"failed with {error!r}")

    def _warn(self, predicate: str) -> None:
        if not self._warned:
            self._warned = True
            log.warning("The statistics sink %s %s. Training goes on.", self._reference, predicate)
