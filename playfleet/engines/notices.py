"""Warnings about a game, each of which the user sees once."""

from collections import deque

import numpy as np

from playfleet.core.arrays import Observations
from playfleet.core.engine import Reports

_MAX_NOTICES = 100
_UNCHANGED_FRAMES = 100


class Notices:
    """A queue of warnings that drops repeats."""

    def __init__(self) -> None:
        self._given: set[str] = set()
        self._waiting: deque[str] = deque()

    def add(self, notice: str) -> None:
        """Queue a warning, unless it has been added before or there have been too many."""
        if notice not in self._given and len(self._given) < _MAX_NOTICES:
            self._given.add(notice)
            self._waiting.append(notice)

    def take(self) -> list[str]:
        """Remove and return the queued warnings."""
        return [self._waiting.popleft() for _ in range(len(self._waiting))]


class CameraCheck:
    """Warns if a behavior's first images are all the same, as when a game does not render."""

    def __init__(self, notices: Notices) -> None:
        self._notices = notices
        self._first: Observations = []
        self._unchanged: list[int] = []
        self._checks = 0

    def check(self, reports: Reports) -> None:
        """Compare these observations with the first ones. Call it at each decision."""
        self._checks += 1
        if self._checks == 1:
            self._first = [values[0].copy() for values in reports.observations]
            self._unchanged = [i for i, first in enumerate(self._first) if first.ndim == 3]
        if not self._unchanged:
            return
        frames = reports.observations
        self._unchanged = [i for i in self._unchanged if np.all(frames[i] == self._first[i])]
        if self._checks == _UNCHANGED_FRAMES:
            for index in self._unchanged:
                self._notices.add(
                    f"{reports.spec.name}: the images of sensor {index} "
                    f"('{reports.spec.sensors[index].name}') have not changed in "
                    f"{_UNCHANGED_FRAMES} decisions. A camera draws nothing under --no-graphics "
                    "or without a display."
                )
            self._unchanged = []
