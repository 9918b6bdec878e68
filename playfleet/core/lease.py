"""The messages between the coordinator and a worker.

They have no slots, with which pickling a dataclass takes several calls in Python.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Generic, NamedTuple, TypeVar

from playfleet.core.engine import Aggregation, EngineStatus, Parameters
from playfleet.core.incident import Incident, Kind
from playfleet.core.specs import BehaviorSpec

W = TypeVar("W")  # weights, or a reference to them

MATCH = "the match"  # in a behavior's place, it names the FragmentInfo whose episodes are games


@dataclass(frozen=True)
class EnvConfig:
    """The environment parameters that a game is to have, and counters of their changes."""

    parameters: Parameters = field(default_factory=dict)
    resets: int = 0  # each rise makes every engine start its episodes anew
    epoch: int = 0  # rises whenever the episodes under way must not count toward the score


@dataclass(frozen=True)
class Lease(Generic[W]):
    """An order to one worker: with these weights, up to this many steps of each behavior."""

    id: int
    weights: Mapping[str, W]
    quotas: Mapping[str, int]  # a behavior with weights and no quota acts uncounted
    seconds: float  # it ends after this long at the latest
    env_config: EnvConfig = EnvConfig()
    opponents: Mapping[str, W] = field(default_factory=dict)  # for self-play behaviors
    opponent_numbers: Mapping[str, int] = field(default_factory=dict)  # which snapshots those are
    learning_team: int | None = None  # in those, every other team is an opponent
    episodes: Mapping[str, int] = field(default_factory=dict)  # evaluation: how many more
    games: int = 0  # a match: how many more of the learning team's games, in place of any quota
    evaluating: bool = False
    # A limit on exchanges. With it, a lease that runs out of `seconds` is sent again to finish.
    exchanges: int | None = None


class EpisodeStart(NamedTuple):
    """Where and when an episode began. `playfleet.rollout.slots` explains the terms."""

    slot: int = 0
    generation: int = 0  # distinct among a fleet's engines
    exchange: int = 0


class Episode(NamedTuple):
    """An episode that was played from its start to its end."""

    step: int  # the number of its last step: within a fragment, and later within the run
    total: float
    group_total: float
    length: int
    truncated: bool
    result: float | None = None  # as a match: 1 for a win, 0.5 or 0; None if it is undecided
    version: float = 0.0  # of the weights that played it, as a mean over its steps
    start: EpisodeStart = EpisodeStart()
    statistics: dict[str, float] | None = None  # the game's own, by tag

    @property
    def total_return(self) -> float:
        """The agent's own return plus its group's."""
        return self.total + self.group_total


@dataclass(frozen=True)
class FragmentInfo:
    """A fragment's summary, which the driver reads without fetching the rows."""

    steps: int
    episodes: list[Episode]
    agents: int  # the most that took counted steps at once
    grouped: bool = False
    opponent_steps: int = 0
    epoch: int = 0  # of the EnvConfig that the game had
    generation: int = 0  # an episode that began in another may have had another EnvConfig
    playing: Sequence[int] = ()  # the slots that have an episode under way

    def head(self, steps: int) -> "FragmentInfo":
        """Return the summary of the fragment's first `steps` rows."""
        return replace(self, steps=steps, episodes=[e for e in self.episodes if e.step <= steps])


@dataclass
class Times:
    """Where a worker's time went, in seconds."""

    game: float = 0.0  # the game's own work, and the transport
    acting: float = 0.0
    waiting: float = 0.0  # for a lease


class LogPiece(NamedTuple):
    """More of a game's log, from a node that shares no disk with the run."""

    name: str
    first: bool  # of a newly started game process
    content: bytes


Statistics = dict[tuple[str, Aggregation], list[float]]


@dataclass
class RolloutResult:
    """A worker's reply to a lease: everything but the fragments themselves."""

    engine: EngineStatus
    fragment_infos: dict[str, FragmentInfo] = field(default_factory=dict)
    new_behaviors: list[tuple[BehaviorSpec, int]] = field(default_factory=list)  # with their teams
    statistics: Statistics = field(default_factory=dict)
    incidents: list[Incident] = field(default_factory=list)  # that the engine outlived
    discarded: dict[Kind, int] = field(default_factory=dict)  # agents' reports with bad numbers
    unfinished: bool = False  # a lease with `exchanges` was interrupted, and has delivered nothing
    engine_ended: bool = False
    fatal_incident: Incident | None = None  # None if someone who runs it by hand has stopped it
    restart_reason: str | None = None  # the engine was ended on purpose, as NeedsRestart says
    logs: list[LogPiece] = field(default_factory=list)
    times: Times = field(default_factory=Times)
