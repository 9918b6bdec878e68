"""The messages between the coordinator and the learner."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from playfleet.core.evidence import Evidence
from playfleet.core.fragment import Demonstration
from playfleet.core.incident import Incident


@dataclass(frozen=True, slots=True)
class InitialState:
    """A checkpoint file that a behavior starts from."""

    source: str  # its path, for messages
    state: bytes
    resume: bool  # load all of it; otherwise take the weights that fit, at step 0
    replay: bytes | None = None  # the first part of a saved replay buffer; the others follow
    in_game_format: bool = False  # `state` is not a checkpoint, but a `Weights.graph`
    game_changed: bool = False  # since the checkpoint, so its rewards may have another size


Demonstrations = Mapping[str, Sequence[Demonstration]]
"""By `demo_path`, as the config spells it."""


@dataclass(frozen=True, slots=True)
class PlaySpeed:
    """How fast all games together play a behavior, while they do not wait for the learner."""

    steps_per_second: float
    agents: int


@dataclass(frozen=True, slots=True)
class BehaviorInfo:
    """The learner's reply when a behavior is added: its progress, and its update size."""

    steps: int  # learned so far
    update_size: int  # how many new steps it wants for each update
    steps_per_agent: int  # how many of those each live agent should have; 0 if it does not matter
    notices: list[str] = field(default_factory=list)
    version: int = 0  # of its weights; each update adds one
    reuse: float | None = None  # what `auto` stands for, if that is settled already


@dataclass(frozen=True, slots=True)
class UpdateResult:
    """The outcome of one update on all of a behavior's buffered steps."""

    steps: int  # learned so far, the steps of a rejected update included
    metrics: dict[str, float]  # by TensorBoard tag
    rejected: Incident | None = None  # the update was not finite, and was undone
    notices: list[str] = field(default_factory=list)
    reuse: float | None = None  # what `auto` stands for, if this update has settled it
    evidence: Evidence | None = None  # every few thousand steps, and at the last
    update_size: int = 0  # that it wants from now on, if this update has settled `auto`
