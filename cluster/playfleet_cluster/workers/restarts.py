"""Whether something that has died is started again, and when. Pure decisions."""

from collections import deque
from dataclasses import dataclass

FRUITLESS_LIVES = 4  # in a row; this holds whatever the budget, so nothing is retried for ever
FIRST_BACK_OFF_SECONDS = 0.5


@dataclass(frozen=True, slots=True)
class Restart:
    delay: float


@dataclass(frozen=True, slots=True)
class GiveUp:
    reason: str


class RestartPolicy:
    """The restarts of one engine or actor. A limit of -1 is no limit."""

    def __init__(self, lifetime: int = -1, per_period: int = -1, period: float = 0.0) -> None:
        self._lifetime, self._per_period, self._period = lifetime, per_period, period
        self._recent: deque[float] = deque()
        self._fruitless = 0
        self._used = 0

    def decide(self, now: float, made_progress: bool) -> Restart | GiveUp:
        """A life has ended. It was fruitful if it got any work done."""
        self._fruitless = 0 if made_progress else self._fruitless + 1
        while self._recent and self._recent[0] <= now - self._period:
            self._recent.popleft()
        if self._fruitless >= FRUITLESS_LIVES:
            return GiveUp(f"it failed {self._fruitless} times in a row with no work done")
        if 0 <= self._lifetime <= self._used:
            return GiveUp(f"it has used all {self._lifetime} of its --max-lifetime-restarts")
        if 0 <= self._per_period <= len(self._recent):
            return GiveUp(
                f"it needs more restarts in {self._period:g} s than the {self._per_period} "
                "that --restarts-rate-limit-n allows"
            )
        self._used += 1
        self._recent.append(now)
        return Restart(
            FIRST_BACK_OFF_SECONDS * 2 ** (self._fruitless - 1) if self._fruitless else 0
        )
