"""All that a run needs in order to go on, as it is held in memory."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from statistics import fmean

from playfleet.core.lease import Episode

SCORE_EPISODES = 100
WITH_THE_LEARNER = b""  # the state of a new best, until the next save fetches it


@dataclass(frozen=True, slots=True)
class Score:
    episodes: int = 0
    recent: tuple[float, ...] = ()  # returns, oldest first
    earlier: int = 0  # how many of the episodes belong to lessons before the present one

    @property
    def mean(self) -> float | None:
        return fmean(self.recent) if self.recent else None

    @property
    def full_mean(self) -> float | None:
        """Only a full window, all of one lesson, is evidence of a policy's strength."""
        return self.mean if self.episodes - self.earlier >= SCORE_EPISODES else None

    def after(self, episodes: list[Episode]) -> "Score":
        recent = (*self.recent, *(episode.total for episode in episodes[-SCORE_EPISODES:]))
        return Score(self.episodes + len(episodes), recent[-SCORE_EPISODES:], self.earlier)


@dataclass(frozen=True, slots=True)
class Best:
    """A behavior's best policy so far."""

    steps: int
    state: bytes
    mean_return: float
    lessons: dict[str, int] = field(default_factory=dict)

    def yields_to(self, mean_return: float, lessons: Mapping[str, int]) -> bool:
        """A later lesson is another task, so its first policy wins whatever it scores."""
        return dict(lessons) != self.lessons or mean_return > self.mean_return


@dataclass(frozen=True, slots=True)
class Opponent:
    graph: bytes
    elo: float


@dataclass(frozen=True, slots=True)
class Pool:
    """A self-play behavior's rating, and its earlier selves."""

    elo: float
    opponents: tuple[Opponent, ...] = ()


@dataclass(frozen=True, slots=True)
class Saved:
    """One behavior."""

    steps: int
    state: bytes
    score: Score = Score()
    replay: bytes | None = None
    pool: Pool | None = None
    best: Best | None = None


@dataclass(frozen=True, slots=True)
class Checkpoint:
    behaviors: dict[str, Saved] = field(default_factory=dict)
    lessons: dict[str, int] = field(default_factory=dict)  # by environment parameter
    learning_team: int | None = None
    team_steps: int = 0  # since that team's turn began
    ratings: dict[str, float] = field(default_factory=dict)  # taken over from mlagents-learn

    @property
    def steps(self) -> dict[str, int]:
        return {name: saved.steps for name, saved in self.behaviors.items()}

    def without_replay(self) -> "Checkpoint":
        """As a recovery point is held: a replay buffer would double the run's memory."""
        behaviors = {name: replace(saved, replay=None) for name, saved in self.behaviors.items()}
        return replace(self, behaviors=behaviors)
