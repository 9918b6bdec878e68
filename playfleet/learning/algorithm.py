"""The base class of all algorithms, and the table of the built-in ones."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor, nn

from playfleet.core.fragment import Fragment
from playfleet.learning import reuse
from playfleet.learning.cloning import BehavioralCloning
from playfleet.learning.metrics import Metrics
from playfleet.learning.reward_statistics import Regret
from playfleet.learning.signals.base import Signals
from playfleet.policy.models import Model
from playfleet.settings.behavior import BehaviorSettings

ALGORITHMS = {
    "ppo": "playfleet.learning.algorithms.ppo:PPO",
    "poca": "playfleet.learning.algorithms.poca:POCA",
    "sac": "playfleet.learning.algorithms.sac:SAC",
}

MIN_PACE_TO_NORMALIZE = 0.5  # a normalizer that moved on would change a policy that is at rest
MIN_RETURN = 1e-20  # less is rounding, and no reward


@dataclass(frozen=True, slots=True)
class AlgorithmInputs:
    """The parts that the learner builds for one behavior and passes to its algorithm."""

    settings: BehaviorSettings
    model: Model
    signals: Signals
    cloning: BehavioralCloning | None
    on_progress: Callable[[], None]  # to be called after each gradient step


class Algorithm(nn.Module):
    """Trains one behavior's model. Subclasses implement `update` and set the attributes below.

    A checkpoint holds the `state_dict`, and an update that is not finite is rolled back to it. So
    keep optimizers and all other trained state in submodules, parameters or buffers.
    """

    model_type: ClassVar[type[Model]]  # the model that the learner builds for it
    typical_value: ClassVar[float] = 5.0  # the size of returns, in the unit that the critics learn
    update_size: int  # how many new steps it wants for each update
    steps_per_agent: int  # how many of those each live agent should have; 0 if it does not matter
    shares_images = False  # `update` can take a fragment whose images are `JoinedRows`
    is_warmed_up = False  # its last update did as much work for each step as later ones will
    has_values: Tensor  # the critics have learned from a reward, so their estimates have a unit

    def __init__(self, inputs: AlgorithmInputs) -> None:
        super().__init__()
        self.settings, self.on_progress = inputs.settings, inputs.on_progress
        self.model, self.signals = inputs.model, inputs.signals
        self.behavioral_cloning = inputs.cloning
        self.reuse = reuse.at_the_start(self.settings)  # `num_epoch` or `steps_per_update`
        self.regret = Regret()
        self.register_buffer("has_values", torch.zeros((), dtype=torch.bool))

    def update(self, fragment: Fragment, learned: int, metrics: Metrics) -> None:
        """Train on a stitched fragment. `learned` counts the steps before it, for schedules."""
        raise NotImplementedError

    def set_reuse(self, value: float) -> None:
        """Take the number that `auto` has been settled at."""
        self.reuse = value

    def evict(self) -> None:
        """Drop the stored steps that may have made the last update non-finite."""

    def save_replay(self) -> Iterable[bytes] | None:
        """Return the replay buffer's parts, which are read during later updates, or else None."""
        return None

    def resume(self, learned: int, replay: bytes | None) -> list[str]:
        """Load the replay buffer's first part, after a checkpoint. Returns notices for the user."""
        return []

    def load_replay(self, part: bytes) -> bool:
        """Load the replay buffer's next part. Returns whether it could be used."""
        return False

    def observe(self, observations: list[Tensor]) -> None:
        """Update the normalizers of the policy and the reward signals with new observations."""
        if self.regret.pace() >= MIN_PACE_TO_NORMALIZE:
            self.model.policy.normalizer.update(observations)
        self.signals.observe(observations)

    @torch.no_grad()
    def observe_rewards(self, rewards: Tensor, terminated: Tensor) -> float:
        """Count new steps' rewards [step, signal], and move the critics' unit to fit the returns.

        The value heads are rescaled with it, so that their estimates stay the same in the game's
        units, as in PopArt (van Hasselt et al. 2016). Returns a typical step's reward in that unit,
        or 1 while there is no such unit.
        """
        signals = self.signals
        self.regret.update(rewards.sum(1), terminated, signals.gammas.max())
        typical_reward, typical_return = signals.measure(rewards, terminated)
        if not (self.model.normalized_critics and typical_return > MIN_RETURN):
            return 1.0
        unit = typical_return / self.typical_value
        if self.has_values:
            for parameter in self.model.value_head_parameters():
                parameter.mul_(signals.unit / unit)
        signals.unit.fill_(unit)
        self.has_values.fill_(True)
        return typical_reward / unit

    def train_cloning(self, learned: int, metrics: Metrics) -> None:
        """Run one round of behavioral cloning, if the behavior has it turned on."""
        if self.behavioral_cloning is not None:
            self.behavioral_cloning.learn(learned, metrics, self.on_progress)

    def scheduled(self, schedule: str, start: float, end: float, learned: int) -> float:
        """Return `start` for a constant schedule, or a linear ramp to `end` at `max_steps`."""
        if schedule == "constant":
            return start
        return start + (end - start) * min(learned / self.settings.max_steps, 1)

    def learning_rate(self, learned: int) -> float:
        """Return the scheduled learning rate after `learned` steps."""
        config = self.settings.hyperparameters
        return self.scheduled(config.learning_rate_schedule, config.learning_rate, 1e-10, learned)
