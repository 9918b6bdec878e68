"""An engine's environments, stepped together: one vector environment, or many copies."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from playfleet.core.engine import Actions, Answer, Sampler
from playfleet.core.picture import Picture
from playfleet.core.specs import BehaviorSpec
from playfleet.engines.gym.agent_type import AgentType
from playfleet.engines.gym.env_spec import AgentBatch, EnvSpec
from playfleet.engines.gym.rendering import Renderer
from playfleet.engines.notices import Notices
from playfleet.engines.support.infos import InfoKeys


class EnvGroup(ABC):
    """The environments of one engine. Each call returns the batches of one exchange."""

    agent_types: list[AgentType]
    renderer: Renderer | None = None  # of the first environment, if it is watched

    def __init__(self, env_spec: EnvSpec) -> None:
        self._parameters, self._rng = env_spec.parameters, np.random.default_rng(env_spec.seed)
        self.notices = Notices()
        self._info_keys = InfoKeys(self.notices)

    @abstractmethod
    def reset(self) -> list[AgentBatch]:
        """Begin a new episode in every environment."""

    @abstractmethod
    def step(self, actions: list[Actions]) -> list[AgentBatch]:
        """Step, with one Actions for each batch that last asked for decisions."""

    @abstractmethod
    def close(self) -> None:
        """Close every environment."""

    def specs(self) -> list[BehaviorSpec]:
        """Return each agent type's spec. Call it after a reset, which shows any action masks."""
        return [kind.spec for kind in self.agent_types]

    def apply(self, answer: Answer) -> list[AgentBatch]:
        """Take the answer's new parameters, if any, and then reset or step as it says."""
        if answer.parameters is not None:
            self._parameters = answer.parameters
        return self.reset() if answer.reset else self.step(answer.actions)

    def take_pictures(self) -> Sequence[Picture]:
        """Remove and return what was rendered since the last call."""
        return self.renderer.take() if self.renderer else ()

    def options(self) -> dict[str, Any] | None:
        """Return the `options` for a reset: the environment parameters, sampled anew."""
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
    """Return the size of an environment's FrameStackObservation, or 0 if it has none."""
    return int(get("stack_size")) if has("obs_queue") and has("stack_size") else 0
