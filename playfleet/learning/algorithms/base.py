"""The algorithm seam, and that of trainers which run beside an algorithm."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar

from torch import Tensor, nn

from playfleet.core.fragment import Fragment
from playfleet.learning.algorithms.cloning import Cloning
from playfleet.learning.metrics import Metrics
from playfleet.learning.signals.base import Signals
from playfleet.policy.models import Model
from playfleet.settings.behavior import BehaviorSettings

ALGORITHMS = {
    "ppo": "playfleet.learning.algorithms.ppo:PPO",
    "poca": "playfleet.learning.algorithms.poca:POCA",
    "sac": "playfleet.learning.algorithms.sac:SAC",
}


@dataclass(frozen=True, slots=True)
class AlgorithmInputs:
    """What an algorithm is handed."""

    settings: BehaviorSettings
    model: Model
    signals: Signals
    cloning: Cloning | None
    on_progress: Callable[[], None]  # to be called after each gradient step


class Algorithm(nn.Module):
    """Its `state_dict` is what a checkpoint holds, and what a rejected update goes back to."""

    model_type: ClassVar[type[Model]]  # what it is to be handed
    update_size: int  # these two are as in `BehaviorInfo`
    steps_per_agent: int

    def __init__(self, parts: AlgorithmInputs) -> None:
        super().__init__()
        self.settings, self.on_progress = parts.settings, parts.on_progress
        self.model, self.signals = parts.model, parts.signals
        self.behavioral_cloning = parts.cloning

    def update(self, fragment: Fragment, learned: int, metrics: Metrics) -> None:
        """Learn from a stitched fragment, which comes after `learned` steps."""
        raise NotImplementedError

    def evict(self) -> None:
        """The last update was not finite. Forget the stored steps that may have caused it."""

    def save_replay(self) -> bytes | None:
        return None

    def resume(self, learned: int, replay: bytes | None) -> list[str]:
        """A checkpoint's state was loaded. Take up its replay buffer, and return any notices."""
        return []

    def observe(self, observations: list[Tensor]) -> None:
        """Show new steps to the normalizers."""
        self.model.policy.normalizer.update(observations)
        self.signals.observe(observations)

    def train_cloning(self, learned: int, metrics: Metrics) -> None:
        if self.behavioral_cloning is not None:
            self.behavioral_cloning.learn(self.model.policy, learned, metrics, self.on_progress)

    def scheduled(self, schedule: str, start: float, end: float, learned: int) -> float:
        """A value that is constant, or moves in a line and reaches `end` at `max_steps`."""
        if schedule == "constant":
            return start
        return start + (end - start) * min(learned / self.settings.max_steps, 1)

    def learning_rate(self, learned: int) -> float:
        given = self.settings.hyperparameters
        return self.scheduled(given.learning_rate_schedule, given.learning_rate, 1e-10, learned)
