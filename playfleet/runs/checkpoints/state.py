"""A checkpoint as it is held in memory: all that a run needs in order to go on."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, field, replace

NOT_FETCHED = b""  # the state of a past policy, until the next save fetches it


@dataclass(frozen=True, slots=True)
class ReturnWindow:
    """How well a behavior has recently played the present lesson of the present game."""

    episodes: int = 0  # in the whole run
    mean_return: float | None = None  # own and group
    recent: tuple[float, ...] = ()  # the returns behind that mean, newest first
    earlier: int = 0  # how many of the episodes belong to other lessons or games
    rating: float | None = None  # in self-play, where it is the score
    statistic: str | None = None  # that the user has chosen as the score
    measured: float | None = None  # its mean

    @property
    def value(self) -> float | None:
        """The score: the chosen statistic, or else the ELO in self-play, or the mean return."""
        if self.statistic:
            return self.measured
        return self.mean_return if self.rating is None else self.rating

    def anew(self) -> "ReturnWindow":
        """Return one without a score, for another lesson or game."""
        return ReturnWindow(self.episodes, earlier=self.episodes, statistic=self.statistic)


@dataclass(frozen=True, slots=True)
class Best:
    """A behavior's best policy so far."""

    steps: int
    state: bytes
    mean_return: float
    lessons: dict[str, int] = field(default_factory=dict)
    rating: float | None = None
    # Format 1 chose it by a plain mean of own returns, so it meets no target and is soon replaced.
    trusted: bool = True
    measured: float | None = None  # the mean of the statistic that was chosen as the score

    @property
    def score(self) -> float:
        """The chosen statistic, or else the ELO in self-play, or the mean return."""
        if self.measured is not None:
            return self.measured
        return self.mean_return if self.rating is None else self.rating

    def compares_with(self, other: "Best") -> bool:
        """Whether both scores were measured in the same way."""
        kinds = {(each.rating is None, each.measured is None) for each in (self, other)}
        return self.trusted and other.trusted and len(kinds) == 1


@dataclass(frozen=True, slots=True)
class PastPolicy:
    """A policy in a behavior's history."""

    steps: int
    state: bytes | None = None  # a checkpoint file; None if it is on disk, and not in memory


@dataclass(frozen=True, slots=True)
class BuildId:
    """Tells whether a resume has the same build. See `playfleet.engines.builds.fingerprint`."""

    fingerprint: str | None = None
    hash: str | None = None


@dataclass(frozen=True, slots=True)
class Opponent:
    """A past policy in a self-play pool."""

    graph: bytes
    elo: float


@dataclass(frozen=True, slots=True)
class Pool:
    """A self-play behavior's rating, and its past policies."""

    elo: float
    opponents: tuple[Opponent, ...] = ()


@dataclass(frozen=True, slots=True)
class BehaviorCheckpoint:
    """One behavior's part of a checkpoint. `state` is the learner's checkpoint file."""

    steps: int
    state: bytes
    score: ReturnWindow = ReturnWindow()
    replay: Iterable[bytes] | None = None  # its parts, only on their way to the disk
    pool: Pool | None = None
    best: Best | None = None
    retired: tuple[Best, ...] = ()  # bests of other lessons or games, yet to get their own files
    history: tuple[PastPolicy, ...] = ()  # oldest first, without the latest

    def unscored(self) -> "BehaviorCheckpoint":
        """Return it without its score, and with its best policy retired."""
        retired = (*self.retired, self.best) if self.best else self.retired
        return replace(self, score=self.score.anew(), best=None, retired=retired)


@dataclass(frozen=True, slots=True)
class Checkpoint:
    """The state of a whole run at one moment."""

    behaviors: dict[str, BehaviorCheckpoint] = field(default_factory=dict)
    lessons: dict[str, int] = field(default_factory=dict)  # by environment parameter
    learning_team: int | None = None
    team_steps: int = 0  # since that team's turn began
    ratings: dict[str, float] = field(default_factory=dict)  # taken over from mlagents-learn
    build: BuildId = BuildId()

    @property
    def steps(self) -> dict[str, int]:
        """The steps that each behavior has learned."""
        return {name: saved.steps for name, saved in self.behaviors.items()}

    def unscored(self, names: Collection[str]) -> "Checkpoint":
        """Return it without the scores of these behaviors."""
        changed = {name: self.behaviors[name].unscored() for name in names}
        return replace(self, behaviors=self.behaviors | changed)

    def without_replay(self) -> "Checkpoint":
        """Return it without replay buffers, whose parts can be read only once."""
        behaviors = {name: replace(saved, replay=None) for name, saved in self.behaviors.items()}
        return replace(self, behaviors=behaviors)
