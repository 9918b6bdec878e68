"""The game's own reward."""

from torch import Tensor

from playfleet.learning.data.steps import Transitions
from playfleet.learning.signals.base import RewardSignal


class Extrinsic(RewardSignal):
    def rewards(self, transitions: Transitions) -> Tensor:
        return transitions.rewards
