"""Things that a user should hear about an engine, each of them once."""

from collections import deque

import numpy as np

from playfleet.core.arrays import Observations
from playfleet.core.engine import Reports

_MOST_NOTICES = 100
_STILL_FRAMES = 100


class Notices:
    def __init__(self) -> None:
        self._given: set[str] = set()
        self._waiting: deque[str] = deque()

    def add(self, notice: str) -> None:
        if notice not in self._given and len(self._given) < _MOST_NOTICES:
            self._given.add(notice)
            self._waiting.append(notice)

    def take(self) -> list[str]:
        return [self._waiting.popleft() for _ in range(len(self._waiting))]


class CameraCheck:
    """Looks at one behavior's first frames. A game that does not render sends the same one."""

    def __init__(self, notices: Notices) -> None:
        self._notices = notices
        self._first: Observations = []
        self._still: list[int] = []
        self._looks = 0

    def look(self, reports: Reports) -> None:
        self._looks += 1
        if self._looks == 1:
            self._first = [values[0].copy() for values in reports.observations]
            self._still = [i for i, first in enumerate(self._first) if first.ndim == 3]
        if not self._still:
            return
        frames = reports.observations
        self._still = [i for i in self._still if np.all(frames[i] == self._first[i])]
        if self._looks == _STILL_FRAMES:
            for index in self._still:
                self._notices.add(
                    f"{reports.spec.name}: the images of sensor {index} "
                    f"('{reports.spec.sensors[index].name}') have not changed in {_STILL_FRAMES} "
                    "decisions. A camera draws nothing under --no-graphics or without a display."
                )
            self._still = []
