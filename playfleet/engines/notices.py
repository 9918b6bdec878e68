"""Things that a user should hear about an engine, each of them once."""

from collections import deque

import numpy as np

from playfleet.core.arrays import Observations
from playfleet.core.engine import Reports

_MAX_NOTICES = 100
_UNCHANGED_FRAMES = 100


class Notices:
    def __init__(self) -> None:
        self._given: set[str] = set()
        self._waiting: deque[str] = deque()

    def add(self, notice: str) -> None:
        if notice not in self._given and len(self._given) < _MAX_NOTICES:
            self._given.add(notice)
            self._waiting.append(notice)

    def take(self) -> list[str]:
        return [self._waiting.popleft() for _ in range(len(self._waiting))]


class CameraCheck:
    """Looks at one behavior's first frames. A game that does not render sends the same one."""

    def __init__(self, notices: Notices) -> None:
        self._notices = notices
        self._first: Observations = []
        self._unchanged: list[int] = []
        self._checks = 0

    def check(self, reports: Reports) -> None:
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
