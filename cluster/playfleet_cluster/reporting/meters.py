"""Recent speeds, for the live view and the summary."""

import math
from collections import deque

from playfleet.core.lease import Times

WINDOW_SECONDS = 30.0


class RateMeter:
    def __init__(self) -> None:
        self._readings: deque[tuple[float, int]] = deque()

    def note(self, now: float, count: int) -> float:
        """The count's rise for each second, of late."""
        self._readings.append((now, count))
        while len(self._readings) > 2 and self._readings[1][0] < now - WINDOW_SECONDS:
            self._readings.popleft()
        then, count_then = self._readings[0]
        return (count - count_then) / (now - then) if now > then else 0.0


class TimeMeter:
    """The shares of the workers' time, which add up to one, and the learner's busy share.

    Of that, `receiving` is the part in which it was being handed fragments.
    """

    def __init__(self) -> None:
        self._seconds = dict.fromkeys(("game", "acting", "waiting"), 0.0)
        self._read_at: float | None = None
        self._busy = self._receiving = self._elapsed = 0.0
        self._busy_since: float | None = None

    def worked(self, times: Times) -> None:
        for part in self._seconds:
            self._seconds[part] += getattr(times, part)

    def received(self, seconds: float) -> None:
        self._receiving += seconds

    def learning(self, now: float, busy: bool) -> None:
        if not any(self._seconds.values()):  # the learner's start is no learning
            self._read_at = now
        elif self._busy_since is not None:
            self._busy += now - self._busy_since
        self._busy_since = now if busy else None

    def shares(self, now: float) -> dict[str, float]:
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
