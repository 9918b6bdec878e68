"""A behavior's score over the whole run, in few enough points for one line of a terminal."""

from collections.abc import Iterable, Sequence

POINTS = 32  # at most

_BARS, _ASCII_BARS = "▁▂▃▄▅▆▇█", "_.-~=*#@"


class Trend:
    """Keeps the last score of each stretch of steps. The stretches double as the run grows."""

    def __init__(self, points: Iterable[tuple[int, float]] = ()) -> None:
        """`points` are steps and scores, from before a resume."""
        self._stretch = 1
        self._points: dict[int, tuple[int, float]] = {}
        for point in points:
            self.add(*point)

    @property
    def points(self) -> list[tuple[int, float]]:
        """The steps and scores, oldest first."""
        return list(self._points.values())

    def add(self, step: int, score: float) -> None:
        """Note the score at a step."""
        self._points[step // self._stretch] = step, score
        while len(self._points) > POINTS:
            self._stretch *= 2
            self._points = {at // self._stretch: (at, value) for at, value in self.points}


def sparkline(values: Sequence[float], ascii_only: bool = False) -> str:
    """Draw a character for each value, from the lowest of them to the highest."""
    bars, low, high = _ASCII_BARS if ascii_only else _BARS, min(values), max(values)
    heights = ((value - low) / (high - low) if high > low else 0.5 for value in values)
    return "".join(bars[min(int(height * len(bars)), len(bars) - 1)] for height in heights)
