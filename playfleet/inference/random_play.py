"""The policy `random`: uniform over the allowed choices, and over the continuous range."""

from dataclasses import dataclass
from itertools import accumulate

import numpy as np

from playfleet.core.arrays import Bools, Floats, Observations
from playfleet.core.engine import Actions
from playfleet.core.errors import PlayfleetError
from playfleet.core.specs import ActionSpec, BehaviorSpec
from playfleet.policy.acting import Decisions
from playfleet.rollout.model_file import ModelFile

RANDOM = "random"


class RandomNetwork:
    """An `EvalNetwork` that plays any behavior at random."""

    spec = BehaviorSpec(RANDOM, (), ActionSpec())
    content = RANDOM.encode()
    suffix = ".random"

    def fits(self, game: BehaviorSpec) -> bool:
        """It fits every behavior."""
        return True

    def weights(self, game: BehaviorSpec, deterministic: bool) -> "RandomWeights":
        """Return what a worker plays. It samples in any case, since no action is its best."""
        if game.own:
            raise PlayfleetError(
                f"{game.name} is run by the game itself, so it cannot be played at random. Name "
                "the first step of a run instead, which RUN@all shows."
            )
        return RandomWeights(game, 0, b"", "clip", 0, False)


@dataclass(frozen=True, slots=True)
class RandomWeights(ModelFile):
    """The random policy, as it is sent to a worker."""

    def open_policy(self, rng: np.random.Generator) -> "_RandomInference":
        """Make the policy, which draws from `rng`."""
        return _RandomInference(self.spec.actions, rng)


class _RandomInference:
    def __init__(self, actions: ActionSpec, rng: np.random.Generator) -> None:
        self._actions, self._rng = actions, rng
        self.notices: list[str] = []

    def act(self, observations: Observations, allowed: Bools | None, memory: Floats) -> Decisions:
        agents, branches = len(memory), self._actions.branches
        continuous = self._rng.uniform(-1, 1, (agents, self._actions.continuous)).astype(np.float32)
        draws = self._rng.random((agents, sum(branches))) + (0 if allowed is None else allowed)
        discrete = np.empty((agents, len(branches)), np.int64)
        for branch, (size, end) in enumerate(zip(branches, accumulate(branches), strict=True)):
            discrete[:, branch] = draws[:, end - size : end].argmax(axis=1)
        log_probs = np.zeros((agents, self._actions.heads), np.float32)
        return Decisions(continuous, discrete, log_probs, memory, Actions(continuous, discrete))
