"""What is noticed about a behavior's learning, and what its steps look like."""

import math
from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Finding:
    """A likely reason why a behavior does not learn. docs/troubleshooting.md lists the kinds."""

    kind: str
    behavior: str
    step: int  # at which it was noticed
    message: str  # with the numbers and the cure
    subject: str = ""  # the sensor or the branch, where one behavior can have several of a kind


@dataclass(frozen=True, slots=True)
class Estimate:
    """A mean, and its standard error."""

    mean: float
    error: float

    def error_of_difference(self, other: "Estimate") -> float:
        """Return the standard error of the difference between two independent means."""
        return math.hypot(self.error, other.error)

    def exceeds(self, other: "Estimate", errors: float) -> bool:
        """Return whether it is higher than the other, by more than so many standard errors."""
        return self.mean - other.mean > errors * self.error_of_difference(other)


@dataclass(frozen=True, slots=True)
class Stage:
    """A stretch of the run: a success measure, and the return of the same episodes."""

    step: int  # its last
    success: Estimate
    total_return: Estimate


@dataclass(frozen=True, slots=True)
class Histogram:
    """The recent values of one number in a sensor, of a whole image, or of one action."""

    name: str
    minimum: float
    maximum: float
    mean: float
    deviation: float
    counts: tuple[int, ...]  # in equal bins from minimum to maximum; for a branch, of each choice
    is_branch: bool = False


@dataclass(frozen=True, slots=True)
class Distributions:
    """What a behavior has lately seen and done."""

    step: int
    sensors: tuple[Histogram, ...]
    actions: tuple[Histogram, ...]
