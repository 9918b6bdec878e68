"""What the learner measures on a behavior's steps, for the findings to be drawn from."""

from dataclasses import dataclass

from playfleet.core.arrays import Bools, Floats, Ints
from playfleet.core.findings import Distributions
from playfleet.core.specs import SensorSpec


@dataclass(frozen=True, slots=True)
class SensorRange:
    """A sensor's values, by column: a vector's numbers, an entity's features or the channels."""

    lowest: Floats
    highest: Floats
    varies: Bools  # from one step to another, and not only within an image or a list


@dataclass(frozen=True, slots=True)
class SensorEvidence:
    """One sensor, by the same columns."""

    name: str  # for messages
    spec: SensorSpec
    range: SensorRange  # in all steps
    size: Floats  # the root mean square, of late
    whole: Bools  # it has lately held only whole numbers, as flags and grids do
    drift: Floats  # how far its value at the start of an episode has moved, if beyond noise


@dataclass(frozen=True, slots=True)
class BranchEvidence:
    """One discrete branch, by choice."""

    taken: Ints  # of late
    ever_allowed: Bools


@dataclass(frozen=True, slots=True)
class Evidence:
    """The steps since the learner took the behavior on. "Of late" is since the last evidence."""

    steps: int
    sensors: list[SensorEvidence]
    at_lower_bound: Floats  # for each continuous action, the share of steps of late
    at_upper_bound: Floats
    deviation: float | None  # of the continuous actions, of late
    branches: list[BranchEvidence]
    entropy_share: float | None  # the branches' entropy of late, over the most they could have
    nonzero_rewards: int  # steps
    rewarded: int  # steps that earned more than the usual step does
    distributions: Distributions
