"""Random network distillation (Burda et al. 2019): rewards unfamiliar observations.

A predictor learns to copy a fixed random network, and copies it worst where it has seen least.
"""

from torch import Tensor

from playfleet.core.learning import Demonstrations
from playfleet.core.specs import BehaviorSpec
from playfleet.learning.backend.adam import Adam
from playfleet.learning.data.steps import Transitions
from playfleet.learning.metrics import Metrics
from playfleet.learning.signals.learned import LearnedSignal
from playfleet.settings.behavior import RNDSettings


def distillation_errors(predicted: Tensor, target: Tensor) -> Tensor:
    """Compute the predictor's squared error [step]."""
    return (predicted - target).square().sum(1)


class RND(LearnedSignal):
    """A fixed random target network, and a predictor whose error is the reward."""

    episodic = False

    def __init__(
        self, spec: BehaviorSpec, settings: RNDSettings, demonstrations: Demonstrations
    ) -> None:
        super().__init__(spec, settings, demonstrations)
        self.target = self.new_body(spec.sensors).requires_grad_(False)
        self.predictor = self.new_body(spec.sensors)
        self.optimizer = Adam(self.named_parameters())

    def observe(self, observations: list[Tensor]) -> None:
        """Update the normalizer that both networks share."""
        self.normalizer.update(observations)

    def rewards(self, transitions: Transitions) -> Tensor:
        """Return the error on each next observation, so an episode's last one counts too."""
        reached = self.normalizer(transitions.next_observations)
        return distillation_errors(self.predictor(reached)[0], self.target(reached)[0])

    def learn(self, transitions: Transitions, metrics: Metrics) -> None:
        """Train the predictor on one minibatch."""
        loss = self.rewards(transitions).mean()
        self.optimizer.minimize(loss, self.learning_rate)
        metrics.add("Losses/RND Loss", loss)
        metrics.add("Policy/Rnd Reward", loss * self.strength)
