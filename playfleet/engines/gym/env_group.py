"""An engine's environments, stepped together: one vector environment, or many copies."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

import numpy as np

from playfleet.core.engine import Actions, Answer, Sampler
from playfleet.core.specs import BehaviorSpec
from playfleet.engines.gym.agent_type import AgentType
from playfleet.engines.gym.env_spec import AgentBatch, EnvSpec


class EnvGroup(ABC):
    agent_types: list[AgentType]

    def __init__(self, env_spec: EnvSpec) -> None:
        self._parameters, self._rng = env_spec.parameters, np.random.default_rng(env_spec.seed)

    @abstractmethod
    def reset(self) -> list[AgentBatch]: ...

    @abstractmethod
    def step(self, actions: list[Actions]) -> list[AgentBatch]: ...

    @abstractmethod
    def close(self) -> None: ...

    def specs(self) -> list[BehaviorSpec]:
        """Of each kind. Call it after the first reset, which shows whether there are masks."""
        return [kind.spec for kind in self.agent_types]

    def apply(self, answer: Answer) -> list[AgentBatch]:
        if answer.parameters is not None:
            self._parameters = answer.parameters
        return self.reset() if answer.reset else self.step(answer.actions)

    def options(self) -> dict[str, Any] | None:
        """For a reset: the environment parameters, drawn anew."""
        return {name: self._draw(each) for name, each in self._parameters.items()} or None

    def _draw(self, given: float | Sampler) -> float:
        if not isinstance(given, Sampler):
            return given
        if given.kind == "gaussian":
            return float(self._rng.normal(given.values[0], given.values[1]))
        ranges = np.reshape(given.values, (-1, 2))
        widths = ranges[:, 1] - ranges[:, 0] + 1e-30
        return float(self._rng.uniform(*self._rng.choice(ranges, p=widths / widths.sum())))


def stacked_frames(has: Callable[[str], bool], get: Callable[[str], Any]) -> int:
    """How many frames a FrameStackObservation stacks, or 0, by an environment's attributes."""
    return int(get("stack_size")) if has("obs_queue") and has("stack_size") else 0
