"""A policy that comes as an engine's own model file, and is run as it is."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from playfleet.core.arrays import Bools, Floats, Observations
from playfleet.core.policy import Weights
from playfleet.policy.acting import Decisions, OnnxPolicy


class InferencePolicy(Protocol):
    notices: list[str]  # for the user

    def act(
        self, observations: Observations, allowed: Bools | None, memory: Floats
    ) -> Decisions: ...


@dataclass(frozen=True, slots=True)
class ModelFile(Weights, ABC):
    """Its `graph` is the file. Nothing can be learned from its steps, which lack probabilities."""

    @abstractmethod
    def actor(self, rng: np.random.Generator) -> InferencePolicy: ...


def actor_for(weights: Weights, rng: np.random.Generator) -> InferencePolicy:
    return weights.actor(rng) if isinstance(weights, ModelFile) else OnnxPolicy(weights, rng)
