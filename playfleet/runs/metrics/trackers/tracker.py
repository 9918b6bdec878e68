"""What all trackers share: they connect late, and catch up after an outage."""

import os
import time
from collections import deque
from collections.abc import Callable, Mapping
from importlib.util import find_spec
from typing import Any, NamedTuple, Protocol

from playfleet.core.errors import UsageError
from playfleet.runs.summary import Summary

RETRY_SECONDS = 30.0
MAX_UNSENT = 10_000  # summary periods; the oldest are dropped


class TrackedRun(NamedTuple):
    """A run, as a tracker is told of it."""

    token: str
    name: str
    settings: dict[str, Any]  # without credentials

    @property
    def group(self) -> str | None:
        """What its seeds have in common, if its id is like a sweep's `SWEEP/COMBINATION/SEED`."""
        return self.name.rpartition("/")[0] or None


class Point(NamedTuple):
    """One behavior's statistics in one summary period."""

    behavior: str
    step: int
    time: float  # Unix seconds
    values: Mapping[str, float]


class Service(Protocol):
    """One tracking service. Its methods may be slow, and may raise anything."""

    title: str

    def connect(self) -> None:
        """Begin the tracked run, or find it again."""

    def send(self, point: Point) -> None:
        """Record a period's statistics."""

    def finish(self, summary: Summary | None) -> None:
        """Record how the run has ended."""


class Tracker:
    """A statistics sink for a service.

    It first connects in `write`, on the sink's thread, so that a service which is down or slow
    keeps no run from starting.
    """

    def __init__(self, service: Service, read_summary: Callable[[], Summary | None]) -> None:
        self.title = service.title
        self._service, self._read_summary = service, read_summary
        self._unsent: deque[Point] = deque(maxlen=MAX_UNSENT)
        self._connected = False
        self._retry_at = 0.0

    def write(self, behavior: str, step: int, values: Mapping[str, float]) -> None:
        """Send a period, and any before it that the service has missed."""
        self._unsent.append(Point(behavior, step, time.time(), values))
        if time.monotonic() >= self._retry_at:
            self._catch_up()

    def close(self) -> None:
        """Send what is left, and end the tracked run."""
        if self._unsent:
            self._catch_up()
        if self._connected:
            self._service.finish(self._read_summary())

    def _catch_up(self) -> None:
        try:
            if not self._connected:
                self._service.connect()
                self._connected = True
            while self._unsent:
                self._service.send(self._unsent[0])
                self._unsent.popleft()
        except Exception:
            self._retry_at = time.monotonic() + RETRY_SECONDS
            raise


def require(library: str, package: str, defaults: Mapping[str, str]) -> None:
    """Raise UsageError if a library is missing, and set the variables that the user has not."""
    spec = find_spec(library)
    if spec is None or spec.origin is None:  # a folder of that name, such as W&B's own, has none
        raise UsageError(
            f"fleet_settings.{library} needs the {library} library, which is not installed. "
            f"Run: python -m pip install {package}"
        )
    for name, value in defaults.items():
        os.environ.setdefault(name, value)


def outcome_of(summary: Summary) -> dict[str, str | float]:
    """Return what a table of tracked runs should show of this one."""
    outcome: dict[str, str | float] = {"status": summary.status}
    outcome["findings"] = " ".join(finding.message for finding in summary.findings)
    for name, behavior in summary.behaviors.items():
        if behavior.score is not None:
            outcome[f"{name}/score"] = behavior.score
        if behavior.best:
            outcome[f"{name}/best score"] = behavior.best.score
    return outcome
