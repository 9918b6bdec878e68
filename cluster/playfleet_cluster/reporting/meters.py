"""Recent speeds, for the live view and the summary."""

import math
from collections import deque

from playfleet.core.lease import Times

WINDOW_SECONDS = 30.0


class RateMeter:
    """Measures how fast a count rises."""

    def __init__(self) -> None:
        self._readings: deque[tuple[float, int]] = deque()

    def note(self, now: float, count: int) -> float:
        """Take a reading, and return the rise for each second over the last half minute."""
        self._readings.append((now, count))
        while len(self._readings) > 2 and self._readings[1][0] < now - WINDOW_SECONDS:
            self._readings.popleft()
        then, count_then = self._readings[0]
        return (count - count_then) / (now - then) if now > then else 0.0


class TimeMeter:
    """Measures where the workers' time goes, and how busy the learner is.

    Older readings fade, with a time constant of `WINDOW_SECONDS`.
    """

    def __init__(self) -> None:
        self._seconds = dict.fromkeys(("game", "acting", "waiting"), 0.0)
        self._read_at: float | None = None
        self._busy = self._receiving = self._elapsed = 0.0
        self._busy_since: float | None = None

    def worked(self, times: Times) -> None:
        """Add the times of one lease."""
        for part in self._seconds:
            self._seconds[part] += getattr(times, part)

    def received(self, seconds: float) -> None:
        """Add time that the learner spent fetching fragments."""
        self._receiving += seconds

    def learning(self, now: float, busy: bool) -> None:
        """Note that the learner has become busy, or idle."""
        if not any(self._seconds.values()):  # the learner's start is no learning
            self._read_at = now
        elif self._busy_since is not None:
            self._busy += now - self._busy_since
        self._busy_since = now if busy else None

    def shares(self, now: float) -> dict[str, float]:
        """Return the recent shares of time.

        `game`, `acting` and `waiting` are of the workers' time, and add up to one. `learning` is of
        the learner's, and `receiving` is part of it.
        """
        total = sum(self._seconds.values())
        if not total:
            return {}
        self.learning(now, self._busy_since is not None)
        passed, self._read_at = now - (self._read_at or now), now
        self._elapsed += passed
        shares = {part: seconds / total for part, seconds in self._seconds.items()}
        for part, seconds in (("learning", self._busy), ("receiving", self._receiving)):
            shares[part] = min(1.0, seconds / self._elapsed) if self._elapsed else 0.0
        fade = math.exp(-passed / WINDOW_SECONDS)
        self._seconds = {part: seconds * fade for part, seconds in self._seconds.items()}
        self._busy, self._elapsed = self._busy * fade, self._elapsed * fade
        self._receiving *= fade
        return {part: round(share, 3) for part, share in shares.items()}
