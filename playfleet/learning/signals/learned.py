"""The base class of reward signals that train a network."""

from collections.abc import Sequence

import torch
from torch import Tensor

from playfleet.core.learning import Demonstrations
from playfleet.core.specs import BehaviorSpec, SensorSpec
from playfleet.learning.signals.base import RewardSignal
from playfleet.policy.body import Body
from playfleet.policy.distributions import one_hot
from playfleet.policy.normalizer import Normalizer
from playfleet.settings.behavior import CuriositySettings


class LearnedSignal(RewardSignal):
    """A signal with a normalizer, a learning rate and network settings of its own."""

    learns = True

    def __init__(
        self, spec: BehaviorSpec, settings: CuriositySettings, demonstrations: Demonstrations
    ) -> None:
        super().__init__(spec, settings, demonstrations)
        self.actions, self.learning_rate = spec.actions, settings.learning_rate
        self._network = settings.network_settings.model_copy(update={"memory": None})
        self.normalizer = Normalizer(spec.sensors, self._network.normalize)

    def new_body(self, sensors: Sequence[SensorSpec]) -> Body:
        """Build a network from the signal's settings. It sees single steps, so it has no LSTM."""
        return Body(sensors, self._network)

    @property
    def action_width(self) -> int:
        """The number of columns of an action, with its discrete branches one-hot."""
        return self.actions.continuous + sum(self.actions.branches)

    def action_columns(self, continuous: Tensor, discrete: Tensor) -> Tensor:
        """Join continuous and one-hot discrete actions into [step, action_width]."""
        return torch.cat([continuous, one_hot(discrete, self.actions)], 1)
