"""All that the rules may look at, and when there is enough of it to judge."""

from dataclasses import dataclass
from typing import NamedTuple

from playfleet.core.evidence import Evidence
from playfleet.diagnosis.progress import LEAST_EPISODES, RISE_ERRORS, Progress
from playfleet.diagnosis.step_monitor import SHORTEST_PERIOD
from playfleet.settings.behavior import BehaviorSettings

# Each of these waits for half of `max_steps`, within its bounds.
STEPS_TO_KNOW_THE_GAME = SHORTEST_PERIOD, 10_000
STEPS_TO_EXPECT_LEARNING = 10_000, 200_000
LEAST_UPDATES = 10


class Remark(NamedTuple):
    """What a rule has found. It becomes a `Finding`."""

    kind: str
    message: str
    subject: str = ""


class Peak(NamedTuple):
    """The best policy so far."""

    step: int
    mean_return: float


@dataclass(frozen=True, slots=True)
class Facts:
    """One behavior at one step."""

    step: int
    updates: int
    settings: BehaviorSettings
    can_normalize: bool  # its network is ours, so `normalize` would have an effect
    game_has_changed: bool  # or its lesson has, since the first steps of the evidence
    evidence: Evidence
    progress: Progress
    peak: Peak | None
    explained_variance: float | None  # of late, if the algorithm reports it

    @property
    def knows_the_game(self) -> bool:
        """Whether it has seen enough steps, and whole episodes, to say what never happens."""
        steps = self.evidence.steps
        if self.progress.episodes < LEAST_EPISODES:
            return steps >= self._half_the_run(*STEPS_TO_EXPECT_LEARNING)
        return steps >= self._half_the_run(*STEPS_TO_KNOW_THE_GAME)

    @property
    def has_seen_both_sides(self) -> bool:
        """Whether the evidence spans two turns of any self-play. Each has only one side's steps."""
        self_play = self.settings.self_play
        return not self_play or self.evidence.steps >= 2 * self_play.team_change

    @property
    def expects_learning(self) -> bool:
        """Whether a behavior that can learn should have begun to."""
        late = self.step >= self._half_the_run(*STEPS_TO_EXPECT_LEARNING)
        return late and self.updates >= LEAST_UPDATES and self.knows_the_game

    @property
    def is_stalled(self) -> bool:
        """Whether the return is, and always was, no higher than the untrained policy's.

        Much that is suspect then is harmless in a run that learns, such as a choice that a good
        policy never takes. In self-play the return says nothing about progress.
        """
        first, recent = self.progress.untrained, self.progress.recent
        if not (first and recent and self.expects_learning) or self.settings.self_play:
            return False
        level = first.mean + RISE_ERRORS * first.error_of_difference(recent)
        # The best of many noisy means lies some errors above their level.
        luck = max(RISE_ERRORS * recent.error, self.progress.least_gain)
        has_peaked = self.peak and self.peak.mean_return > level + luck
        return recent.mean <= level and not has_peaked

    @property
    def has_guidance(self) -> bool:
        """Whether something other than the game's reward leads the policy."""
        signals = self.settings.reward_signals.keys()
        return bool(signals - {"extrinsic"} or self.settings.behavioral_cloning)

    def _half_the_run(self, least: int, most: int) -> int:
        return min(max(self.settings.max_steps // 2, least), most)


def listed(numbers: list[int], one: str, several: str) -> str:
    """Name some indices in a sentence: `index 3`, or `indices 0, 1 and 9 more`."""
    if len(numbers) == 1:
        return f"{one} {numbers[0]}"
    *first, last = [*numbers[:8], f"{len(numbers) - 8:,} more"] if len(numbers) > 9 else numbers
    return f"{several} {', '.join(map(str, first))} and {last}"
