"""The game's own reward."""

from torch import Tensor

from playfleet.learning.signals.base import RewardSignal
from playfleet.learning.steps import Transitions


class Extrinsic(RewardSignal):
    def rewards(self, transitions: Transitions) -> Tensor:
        return transitions.rewards
