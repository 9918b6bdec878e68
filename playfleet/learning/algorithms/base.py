"""The algorithm seam, and that of trainers which run beside an algorithm."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar

from torch import Tensor, nn

from playfleet.core.fragment import Fragment
from playfleet.core.learning import Demonstrations
from playfleet.learning.metrics import Metrics
from playfleet.learning.signals.base import Signals
from playfleet.policy.models import Model
from playfleet.policy.network import Policy
from playfleet.settings.behavior import BehaviorSettings

ALGORITHMS = {
    "ppo": "playfleet.learning.algorithms.ppo:PPO",
    "poca": "playfleet.learning.algorithms.poca:POCA",
    "sac": "playfleet.learning.algorithms.sac:SAC",
}

AUXILIARIES = {"behavioral_cloning": "playfleet.learning.algorithms.cloning:Cloning"}
"""By the key of the behavior's settings that turns each one on."""


class Auxiliary(nn.Module):
    """Trains the policy after each PPO or POCA update, and after each of SAC's gradient steps.

    Like a reward signal it is built on the learner's device, and its `state_dict` is kept for it.
    """

    def __init__(
        self, policy: Policy, settings: BehaviorSettings, demonstrations: Demonstrations
    ) -> None:
        """The policy is saved elsewhere, so it must not become a submodule."""
        super().__init__()

    def learn(
        self, policy: Policy, learned: int, metrics: Metrics, on_progress: Callable[[], None]
    ) -> None:
        """`learned` is the count of steps for schedules. Report each gradient step as progress."""
        raise NotImplementedError


@dataclass(frozen=True, slots=True)
class AlgorithmInputs:
    """What an algorithm is handed."""

    settings: BehaviorSettings
    model: Model
    signals: Signals
    auxiliaries: dict[str, Auxiliary]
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
        self._auxiliaries = list(parts.auxiliaries.values())
        for name, auxiliary in parts.auxiliaries.items():
            self.add_module(name, auxiliary)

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

    def train_auxiliaries(self, learned: int, metrics: Metrics) -> None:
        for auxiliary in self._auxiliaries:
            auxiliary.learn(self.model.policy, learned, metrics, self.on_progress)

    def scheduled(self, schedule: str, start: float, end: float, learned: int) -> float:
        """A value that is constant, or moves in a line and reaches `end` at `max_steps`."""
        if schedule == "constant":
            return start
        return start + (end - start) * min(learned / self.settings.max_steps, 1)

    def learning_rate(self, learned: int) -> float:
        given = self.settings.hyperparameters
        return self.scheduled(given.learning_rate_schedule, given.learning_rate, 1e-10, learned)
