"""The interface of an engine: a game that we step, one exchange at a time."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum, IntEnum
from typing import Literal, Protocol

from playfleet.core.arrays import Bools, Floats, Ints, Observations
from playfleet.core.incident import Incident
from playfleet.core.picture import Picture
from playfleet.core.specs import BehaviorSpec


@dataclass(frozen=True, slots=True)
class Sampler:
    """A distribution from which the game itself draws an environment parameter."""

    kind: Literal["uniform", "gaussian", "multirangeuniform"]
    values: tuple[float, ...]  # (min, max), (mean, deviation), or (min, max, min, max, ...)
    seed: int


Parameters = Mapping[str, float | Sampler]


class Aggregation(IntEnum):
    """How the values of a statistic within one summary period become one."""

    MEAN = 0
    LATEST = 1
    SUM = 2
    HISTOGRAM = 3


@dataclass(frozen=True, slots=True)
class Statistic:
    """One value that the game records for TensorBoard, under the tag `key`."""

    key: str
    value: float
    aggregation: Aggregation = Aggregation.MEAN


@dataclass(slots=True)
class Reports:
    """What some agents of one behavior and team report in one exchange. Never empty.

    Either all of them ask for a decision, or all have just ended an episode. The arrays are
    kept by the receiver, which does not write to them, so an engine must not reuse them.
    """

    spec: BehaviorSpec
    team: int
    ids: list[int]  # distinct; an agent keeps its id for an episode at least
    observations: Observations
    rewards: Floats  # [agent]; earned by the agent's previous action
    truncated: Bools | None = None  # [agent]; None if they ask for decisions
    allowed: Bools | None = None  # [agent, sum of branches]; None if everything is
    groups: Ints | None = None  # [agent]; 0 or None for no group
    group_rewards: Floats | None = None  # [agent]
    # [agent], with ends: 1 for a win, 0.5 for a draw, 0 for a loss. Without it, self-play goes by
    # the sign of the last reward, and does not rate an episode that was truncated.
    results: Floats | None = None
    # [agent], with ends: the game's own statistics of each episode, by tag. All are finite.
    statistics: Sequence[dict[str, float] | None] | None = None
    # [agent]: which of the engine's games each plays in. Without it, a match goes by `groups`.
    arenas: list[int] | None = None

    @property
    def deciding(self) -> bool:
        """Whether these agents ask for a decision, rather than report an episode's end."""
        return self.truncated is None


@dataclass(slots=True)
class Exchange:
    """All that the game sends in one round trip."""

    reports: list[Reports]  # ends of episodes come before requests for decisions
    statistics: Sequence[Statistic] = ()
    after_gap: bool = False  # to keep the game alive, the engine has stepped it without the handler
    # For a watched game with no window. Any after the first belong to its next episode.
    pictures: Sequence[Picture] = ()


@dataclass(slots=True)
class Actions:
    """The actions for the agents of one `Reports`, in the same order."""

    continuous: Floats  # [agent, size]; as the game takes them, in [-1, 1]
    discrete: Ints  # [agent, branch]


@dataclass(slots=True)
class Answer:
    """Our reply to an exchange: actions, or a reset, and any new parameters."""

    actions: list[Actions]  # one for each of the exchange's deciding Reports, in their order
    parameters: Parameters | None = None  # all environment parameters, if they have changed
    reset: bool = False  # in place of actions: start every episode anew, reporting no ends


class ExchangeHandler(Protocol):
    """Our side of the exchanges. The two calls alternate, on a thread of the engine's choice."""

    def observe(self, exchange: Exchange) -> bool:
        """Take in an exchange. False ends `Engine.play`, and leaves the game waiting."""

    def act(self) -> Answer:
        """Answer the exchange that was observed last."""


class EngineState(str, Enum):
    """What a game is doing, as its engine sees it."""

    STARTING = "starting"  # launched, and has not yet asked for a decision
    AWAITED = "waiting for Play"  # not launched by us, and not connected
    PLAYING = "playing"
    SILENT = "silent"  # not launched by us, and quiet for longer than the hang timeout
    DOWN = "down"


@dataclass(frozen=True)
class EngineStatus:
    """An engine's state and resource use, which go to the driver with each result."""

    state: EngineState
    pid: int | None = None
    memory: int = 0  # resident bytes, of the process and its children
    notices: list[str] = field(default_factory=list)  # for the user, who is told each only once
    log_bytes: int = 0  # of logs that cannot be truncated while the game runs


class EngineGone(Exception):
    """Raised when the game has ended. Without an incident, a user stopped it by hand."""

    def __init__(self, incident: Incident | None = None) -> None:
        super().__init__(incident.message if incident else "The game was stopped.")
        self.incident = incident


class NeedsRestart(Exception):
    """Raised for an answer that only a new launch can obey, such as new parameters in Godot.

    It is no incident. Its text completes the sentence "Engine N is restarted ...".
    """


class BadMessage(Exception):
    """Raised for a malformed message. Its text completes the sentence "Engine N sent ..."."""


class Engine(Protocol):
    """One game process, from its launch to its end. A restart makes a new Engine."""

    def play(self, handler: ExchangeHandler, seconds: float) -> None:
        """Run exchanges until the handler declines, or for `seconds`, even if the game is silent.

        It begins with `handler.act()` if the last call left the game waiting, unless a gap has
        come between. The handler is never called after the return, and its exceptions come out of
        this call. Raises EngineGone and NeedsRestart.
        """

    def status(self) -> EngineStatus:
        """Return the current status. It must be cheap, since it is read after each `play`."""

    def close(self) -> None:
        """Ask the game to quit, and end what is left of it if we launched it. Idempotent."""
