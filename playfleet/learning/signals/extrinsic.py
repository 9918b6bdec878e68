"""The game's own reward."""

from torch import Tensor

from playfleet.learning.data.steps import Transitions
from playfleet.learning.signals.base import RewardSignal


class Extrinsic(RewardSignal):
    """Passes on the reward that the game sent."""

    def rewards(self, transitions: Transitions) -> Tensor:
        """Return the agent's own reward plus its group's."""
        return transitions.rewards
