"""A policy together with the critics that an algorithm needs.

A critic with an LSTM starts each sequence from the memory that the policy recorded there, so no
second memory has to be carried from update to update.
"""

from collections.abc import Iterable, Sequence
from typing import ClassVar

from torch import Tensor, nn

from playfleet.core.policy import Squash
from playfleet.core.specs import BehaviorSpec
from playfleet.policy.body import Body
from playfleet.policy.distributions import Distribution
from playfleet.policy.layers import CriticNorm, as_floats, join
from playfleet.policy.network import Policy
from playfleet.settings.behavior import BehaviorSettings


class Model(nn.Module):
    """A policy, to which subclasses add the critics that their algorithm trains."""

    squash: ClassVar[Squash] = "clip"
    critic_learning_rate_scale = 1.0  # for `separate_critic_parameters`, relative to the policy's
    normalized_critics = True  # they have layer norms, and learn in a unit of their own

    def __init__(self, spec: BehaviorSpec, settings: BehaviorSettings) -> None:
        super().__init__()
        self.policy = Policy(spec, settings.network_settings, self.squash)

    def separate_critic_parameters(self) -> Iterable[Tensor]:
        """Return the critic's parameters if PPO is to give them an optimizer of their own."""
        return ()

    def value_head_parameters(self) -> Iterable[Tensor]:
        """Return the weights and biases of every layer that puts out values."""
        heads = (module for module in self.modules() if isinstance(module, ValueHeads))
        return (parameter for each in heads for parameter in each.parameters())

    def use_plain_critics(self) -> None:
        """Switch to critics with no layer norms, in the game's units, as a checkpoint's were."""
        self.normalized_critics = False
        for module in self.modules():
            if isinstance(module, CriticNorm):
                module.enabled = False


class ValueHeads(nn.ModuleDict):
    """One value head for each reward signal, by name so that a resume can add or drop one."""

    def __init__(self, inputs: int, signals: Iterable[str]) -> None:
        super().__init__()
        for signal in signals:
            self[signal] = head = nn.Linear(inputs, 1)
            nn.init.xavier_uniform_(head.weight, gain=0.1)
            nn.init.zeros_(head.bias)

    def forward(self, features: Tensor) -> Tensor:
        """Map features [row, feature] to values [row, signal]."""
        return join([head(features) for head in self.values()])


class ActorCritic(Model):
    """PPO's model: a policy and a state-value critic. It takes normalized observations."""

    def __init__(self, spec: BehaviorSpec, settings: BehaviorSettings) -> None:
        super().__init__(spec, settings)
        shared = getattr(settings.hyperparameters, "shared_critic", False)
        self.critic = None if shared else Body(spec.sensors, settings.network_settings, critic=True)
        self.value_heads = ValueHeads(self.policy.body.size, settings.reward_signals)

    def forward(
        self, observations: Sequence[Tensor], memory: Tensor | None, action_mask: Tensor
    ) -> tuple[Distribution, Tensor]:
        """Return the action distribution, and values [row, signal]."""
        observations = [as_floats(values) for values in observations]  # once, for both bodies
        features, _ = self.policy.body(observations, memory)
        distribution = self.policy.distribution(features, action_mask)
        if self.critic is not None:
            features, _ = self.critic(observations, memory)
        return distribution, self.value_heads(features)

    def values(self, observations: Sequence[Tensor], memory: Tensor | None) -> Tensor:
        """Return values [row, signal] alone."""
        features, _ = (self.critic or self.policy.body)(observations, memory)
        values: Tensor = self.value_heads(features)
        return values
