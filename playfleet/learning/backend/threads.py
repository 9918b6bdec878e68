"""Chooses how many threads an update uses, from the load of the rest of the machine."""

import time
from collections.abc import Callable
from dataclasses import dataclass

import psutil

_WINDOW_SECONDS = 0.1  # games play in bursts, and the system counts in hundredths
_NEARLY_A_CORE = 0.75


def others_seconds() -> float:
    """Return the CPU time that all other processes have used."""
    machine = psutil.cpu_times()
    return float(machine.user + machine.system + getattr(machine, "nice", 0) - time.process_time())


@dataclass(slots=True)
class ThreadBudget:
    """A thread count between two limits, which follows the number of idle cores.

    Games that wait for the learner leave their cores idle. Threads beyond those cores only spin.
    """

    minimum: int
    maximum: int
    cores: int = psutil.cpu_count() or 1
    clock: Callable[[], float] = time.monotonic
    used: Callable[[], float] = others_seconds
    _last: tuple[float, float] | None = None
    _spare: int = 0

    def available(self) -> int:
        """Return how many threads to use now, from the load since the last measurement."""
        now = self.clock()
        if self._last is None:
            self._last = now, self.used()
        elif now - self._last[0] >= _WINDOW_SECONDS:
            (then, before), self._last = self._last, (now, self.used())
            load = (self._last[1] - before) / (now - then)
            self._spare = int(self.cores - load + 1 - _NEARLY_A_CORE)
        return min(max(self._spare, self.minimum), self.maximum)
