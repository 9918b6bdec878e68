"""Opens a policy for acting, from our own weights or from an engine's model file."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from playfleet.core.arrays import Bools, Floats, Observations
from playfleet.core.policy import Weights
from playfleet.policy.acting import Decisions, OnnxPolicy


class InferencePolicy(Protocol):
    """Chooses actions for a batch of agents, without torch."""

    notices: list[str]  # for the user

    def act(
        self, observations: Observations, action_mask: Bools | None, memory: Floats
    ) -> Decisions:
        """Choose an action for each agent. An `action_mask` of None allows every action."""


@dataclass(frozen=True, slots=True)
class ModelFile(Weights, ABC):
    """Weights whose `graph` is an engine's own model file, which is run as it is.

    Its steps have no log-probabilities, so it can be evaluated but not trained.
    """

    @abstractmethod
    def open_policy(self, rng: np.random.Generator) -> InferencePolicy:
        """Open the file as a policy that draws any noise from `rng`."""


def open_policy(weights: Weights, rng: np.random.Generator) -> InferencePolicy:
    """Open the policy that runs these weights."""
    return weights.open_policy(rng) if isinstance(weights, ModelFile) else OnnxPolicy(weights, rng)
