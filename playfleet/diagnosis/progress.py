"""Follows a behavior's return and the game's success measures, with their noise."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from playfleet.core.findings import Estimate, Stage
from playfleet.core.lease import Episode
from playfleet.core.measure import INFO_MEAN, with_success
from playfleet.core.tags import SUCCESS

LEAST_EPISODES = 16  # that an estimate is made from
LEAST_SUCCESS_VALUES = 50
RISE_ERRORS = 3  # standard errors by which a return must have risen
MOST_STAGES = 64  # beyond it, every other one is dropped


def estimate(values: Sequence[float]) -> Estimate:
    """Compute the mean of at least two values, and its standard error."""
    array = np.asarray(values, np.float64)
    return Estimate(float(array.mean()), float(array.std(ddof=1) / math.sqrt(len(array))))


@dataclass(slots=True)
class _Moments:
    """A running mean and its standard error (Welford 1962)."""

    count: int = 0
    mean: float = 0.0
    squares: float = 0.0

    def add(self, value: float) -> None:
        self.count += 1
        before = value - self.mean
        self.mean += before / self.count
        self.squares += before * (value - self.mean)

    def estimate(self) -> Estimate:
        return Estimate(self.mean, math.sqrt(self.squares / (self.count - 1) / self.count))


@dataclass(slots=True)
class SuccessHistory:
    """One success measure through the run, in a bounded number of stages."""

    stages: list[Stage] = field(default_factory=list)
    values: _Moments = field(default_factory=_Moments)  # of the stage under way
    returns: _Moments = field(default_factory=_Moments)

    def close_stage(self, step: int) -> None:
        """End the stage under way, if it has enough episodes to say something."""
        if self.values.count >= LEAST_SUCCESS_VALUES and self.returns.count >= LEAST_EPISODES:
            if len(self.stages) == MOST_STAGES:
                del self.stages[1::2]
            self.stages.append(Stage(step, self.values.estimate(), self.returns.estimate()))
            self.values, self.returns = _Moments(), _Moments()


class Progress:
    """The episodes of one behavior, in one lesson of one game."""

    def __init__(self, untrained: Estimate | None, begins_untrained: bool) -> None:
        """`untrained` is the return of the run's first episodes, if an earlier command saw them."""
        self.untrained = untrained
        self.recent: Estimate | None = None
        self.spread = 0.0  # the standard deviation of the returns behind `recent`
        self.episodes = 0
        self.lowest_return, self.highest_return = math.inf, -math.inf
        self.length = self.truncated_share = 0.0  # of late
        self.successes: dict[str, SuccessHistory] = {}
        self.awaits_untrained = begins_untrained
        self._untrained_episodes = 0
        self._not_shares: set[str] = set()  # statistics that only have "success" in their names

    @property
    def key_stages(self) -> dict[str, list[Stage]]:
        """Each success measure's highest stage and its latest, which a resume goes on from."""
        return {
            tag: [max(history.stages, key=lambda stage: stage.success.mean), history.stages[-1]]
            for tag, history in self.successes.items()
            if history.stages
        }

    def restore_stages(self, stages: Mapping[str, Sequence[Stage]]) -> None:
        """Take the `key_stages` from before a resume or a rollback."""
        self.successes = {tag: SuccessHistory(list(each)) for tag, each in stages.items()}

    @property
    def least_gain(self) -> float:
        """A gain below this may be a few lucky episodes, which a standard error can miss."""
        return (self.highest_return - self.lowest_return) / 5

    @property
    def never_succeeds(self) -> bool:
        """Whether the game measures success, and there has lately been none."""
        latest = [history.stages[-1] for history in self.successes.values() if history.stages]
        return bool(latest) and not any(stage.success.mean for stage in latest)

    def add_episodes(self, episodes: Sequence[Episode]) -> None:
        """Count finished episodes."""
        for episode in episodes:
            self.episodes += 1
            self.lowest_return = min(self.lowest_return, episode.total_return)
            self.highest_return = max(self.highest_return, episode.total_return)
            weight = 1 / min(self.episodes, 100)
            self.length += weight * (episode.length - self.length)
            self.truncated_share += weight * (episode.truncated - self.truncated_share)
            for tag, value in with_success(episode.statistics, SUCCESS in self.successes).items():
                if not tag.startswith(INFO_MEAN):
                    self.add_statistic(tag, [value])
            for history in self.successes.values():
                history.returns.add(episode.total_return)

    def add_statistic(self, tag: str, values: Sequence[float]) -> None:
        """Take one of the game's statistics.

        It is a success measure if its name says so, and it stays from 0 to 1. One such as
        `steps_to_success` falls as the agent improves.
        """
        if "success" not in tag.lower() or "unsuccess" in tag.lower() or tag in self._not_shares:
            return
        if not all(0 <= value <= 1 for value in values):
            self._not_shares.add(tag)
            self.successes.pop(tag, None)
            return
        history = self.successes.setdefault(tag, SuccessHistory())
        for value in values:
            history.values.add(value)

    def note_returns(self, returns: Sequence[float]) -> None:
        """Take the returns behind the score, newest first. No slot weighs more than another."""
        if self.awaits_untrained and len(returns) >= LEAST_EPISODES:
            # With few agents, the policy may have learned within these episodes.
            choices = estimate(returns), estimate(returns[len(returns) // 2 :])
            self.untrained = min(choices, key=lambda each: each.mean + RISE_ERRORS * each.error)
            self.awaits_untrained = False
            self._untrained_episodes = self.episodes
        later = returns[: self.episodes - self._untrained_episodes]
        if len(later) >= LEAST_EPISODES:
            self.recent, self.spread = estimate(later), float(np.std(later))

    def close_stages(self, step: int) -> None:
        """End each success measure's stage."""
        for history in self.successes.values():
            history.close_stage(step)
