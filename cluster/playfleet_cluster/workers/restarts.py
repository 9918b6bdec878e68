"""Decides whether an engine or an actor is restarted, and when."""

from collections import deque
from dataclasses import dataclass

from playfleet.core.engine import EngineStatus
from playfleet.engines.support.logs import MAX_UNTRUNCATED_BYTES
from playfleet.settings.schema import FleetSettings

MAX_ATTEMPTS_WITHOUT_PROGRESS = 4  # in a row, whatever the budget, so nothing is retried for ever
FIRST_BACK_OFF_SECONDS = 0.5


@dataclass(frozen=True, slots=True)
class Restart:
    """Start it again, after this many seconds."""

    delay: float


@dataclass(frozen=True, slots=True)
class GiveUp:
    """Do not start it again. `reason` completes a sentence for the user."""

    reason: str


class RestartPolicy:
    """The restart budget and the exponential back-off of one engine or actor."""

    def __init__(self, lifetime: int = -1, per_period: int = -1, period: float = 0.0) -> None:
        """Allow `lifetime` restarts, and `per_period` in `period` seconds. -1 is no limit."""
        self._lifetime, self._per_period, self._period = lifetime, per_period, period
        self._recent: deque[float] = deque()
        self._without_progress = 0
        self._used = 0

    def decide(self, now: float, made_progress: bool) -> Restart | GiveUp:
        """Count a fault, and decide what follows. After progress, a restart is immediate."""
        failures = self._without_progress = 0 if made_progress else self._without_progress + 1
        while self._recent and self._recent[0] <= now - self._period:
            self._recent.popleft()
        if failures >= MAX_ATTEMPTS_WITHOUT_PROGRESS:
            return GiveUp(f"it failed {failures} times in a row with no work done")
        if 0 <= self._lifetime <= self._used:
            return GiveUp(f"it has used all {self._lifetime} of its --max-lifetime-restarts")
        if 0 <= self._per_period <= len(self._recent):
            return GiveUp(
                f"it needs more restarts in {self._period:g} s than the {self._per_period} "
                "that --restarts-rate-limit-n allows"
            )
        self._used += 1
        self._recent.append(now)
        return Restart(FIRST_BACK_OFF_SECONDS * 2 ** (failures - 1) if failures else 0)


def recycle_reason(fleet: FleetSettings, status: EngineStatus, steps: int) -> str | None:
    """Say why a healthy engine that has taken `steps` is due for a restart, if it is."""
    megabytes = status.memory / 2**20
    if status.pid is None or not steps:
        return None
    if fleet.recycle_after_steps and steps >= fleet.recycle_after_steps:
        return f"after {steps} steps"
    if fleet.recycle_above_mb and megabytes > fleet.recycle_above_mb:
        return f"at {megabytes:.0f} MB"
    if status.log_bytes > MAX_UNTRUNCATED_BYTES:
        return f"to shorten its log of {status.log_bytes >> 20} MB"
    return None
