"""The combinations of values that a sweep tries."""

import itertools
import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from random import Random
from typing import Any

from playfleet.core.errors import UsageError
from playfleet.settings.document import parse
from playfleet.settings.overrides import Override

MAX_TRIALS = 2000

Grid = Mapping[str, Sequence[Any]]


@dataclass(frozen=True, slots=True)
class Range:
    """A range to draw values from. It gives integers if both of its ends are integers."""

    low: float
    high: float
    log: bool = False

    @classmethod
    def parse(cls, key: str, text: str) -> "Range":
        """Parse `LOW:HIGH` or `LOW:HIGH:log`. `key` is for the error message."""
        bounds = text.lower().replace(" ", "")
        try:
            low, high = map(_number, bounds.removesuffix(":log").split(":"))
        except ValueError:
            low = high = math.nan
        log = bounds.endswith(":log")
        if not (0 if log else -1e300) < low < high < 1e300:
            raise UsageError(
                f"--range {key}={text}: write LOW:HIGH, such as 0.1:0.3, with the lower number "
                "first. For 1e-5:1e-2:log, both must be above zero."
            )
        return cls(low, high, log)

    def at(self, quantile: float) -> float:
        """Return the value at a quantile from 0 to 1, rounded to about three digits."""
        integers = isinstance(self.low, int) and isinstance(self.high, int)
        low, high = self.low, self.high + integers
        value = low * (high / low) ** quantile if self.log else low + (high - low) * quantile
        if integers:
            return min(math.floor(value), self.high)
        digits = 2 - math.floor(math.log10(value if self.log else high - low))  # for short names
        return min(max(round(value, digits), self.low), self.high)


def _number(text: str) -> float:
    return int(text) if text.lstrip("+-").isdecimal() else float(text)


def assignments(flag: str, given: Sequence[str]) -> dict[str, str]:
    """Split the `KEY=VALUES` arguments of a flag into a dict. A key may be given only once."""
    found: dict[str, str] = {}
    for assignment in given:
        key, _, text = map(str.strip, assignment.partition("="))
        if "" in (*key.split("."), text) or key in found:
            raise UsageError(f"{flag} {assignment}: write KEY=VALUES, and each key once.")
        found[key] = text
    return found


def grid_values(key: str, text: str) -> list[Any]:
    """Parse `A,B` as `--set` reads each value, or a YAML list if the values contain commas."""
    if text.startswith("["):
        values = parse(text, f"--grid {key}", [])
        if isinstance(values, list):
            return values
    if split := re.search(r"(?<![^,])-?\d+(,0\d+)+(?![^,])", text):
        raise UsageError(
            f"--grid {key}={text}: commas separate the values, so {split[0]} is not one number. "
            "Write numbers as 0.001 or 1000, and anything else in a YAML list."
        )
    return [Override.from_assignment(f"{key}={each}").value for each in text.split(",") if each]


def combinations(
    grid: Grid, ranges: Mapping[str, str], samples: int, seeds: int, seed: int
) -> list[dict[str, Any]]:
    """Combine every point of the grid with every random draw.

    Raising `samples` keeps the earlier draws, so a resumed sweep can be extended.
    """
    spans = {key: Range.parse(key, text) for key, text in ranges.items()}
    for key, values in grid.items():
        if not isinstance(values, list | tuple) or not values:
            raise UsageError(f"--grid {key} has no list of values. Give at least one.")
    trials = math.prod(map(len, grid.values())) * (samples if spans else 1) * seeds
    if trials > MAX_TRIALS:
        raise UsageError(
            f"That makes {trials:,} trials, and a sweep has at most {MAX_TRIALS:,}. "
            "Give fewer values, --samples or --seeds."
        )
    draws = [
        {key: span.at(Random(f"{seed} {key} {n}").random()) for key, span in spans.items()}
        for n in range(samples if spans else 1)
    ]
    points = (dict(zip(grid, values, strict=True)) for values in itertools.product(*grid.values()))
    return [point | draw for point in points for draw in draws]
