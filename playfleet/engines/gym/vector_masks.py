"""Finds the action masks of a vector environment's copies."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

import numpy as np
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv, VectorEnv

from playfleet.core.arrays import Bools
from playfleet.core.engine import BadMessage
from playfleet.engines.gym.agent_type import AgentType
from playfleet.engines.gym.masks import METHOD, ask_for_mask
from playfleet.engines.spaces import MASK_NAMES

BUILT_IN_VECTOR_ENVS = (SyncVectorEnv, AsyncVectorEnv)


class VectorMasks:
    """Reads action masks as [copy, choice], or None. Copies outside `rows` allow everything."""

    def __init__(self, env: VectorEnv[Any, Any, Any], agent_type: AgentType) -> None:
        self._env, self._agent_type = env, agent_type
        self.method = _find_method(env) if agent_type.masks.width else None
        agent_type.masked = agent_type.masked or self.method is not None

    def read(self, batch: Any, info: Any, rows: Bools) -> Bools | None:
        """Combine the masks from the observations, the info and `action_masks()`."""
        return intersect(self.given(batch, info, rows), self.asked(rows))

    def given(self, batch: Any, info: Any, rows: Bools) -> Bools | None:
        """Combine the masks from the observations and the info."""
        agent_type, allowed = self._agent_type, None
        if not agent_type.masks.width or not (info or isinstance(batch, Mapping)):
            return None
        found = [(masks, None) for masks in agent_type.masks_in(batch, batched=True)]
        for name in MASK_NAMES:
            if (masks := in_info(info, name)) is not None:
                found.append((masks, in_info(info, f"_{name}")))
        for masks, present in found:
            allowed, agent_type.masked = (
                intersect(allowed, agent_type.masks.read_batch(masks, present, rows)),
                True,
            )
        return allowed

    def asked(self, rows: Bools) -> Bools | None:
        """Call `action_masks()`, if the environment has it."""
        return (
            self._agent_type.masks.read_batch(self.method(rows), None, rows)
            if self.method
            else None
        )

    def of_finished(self, batch: Any, info: Any, rows: Bools) -> Bools | None:
        """Read the masks of copies that have ended, and ignore them if they are malformed.

        Gymnasium's own vector environments give such a copy no action, so it is not asked.
        """
        with suppress(BadMessage):
            if isinstance(self._env.unwrapped, BUILT_IN_VECTOR_ENVS):
                return self.given(batch, info, rows)
            return self.read(batch, info, rows)
        return None


def intersect(first: Bools | None, second: Bools | None) -> Bools | None:
    """Return what both masks allow. None allows everything."""
    if first is None or second is None:
        return second if first is None else first
    return np.logical_and(first, second)


def in_info(info: Any, key: str) -> Any:
    """Return every copy's value for a key, or None. With DictInfoToList the info is a list."""
    if isinstance(info, Mapping):
        return info.get(key)
    return [each.get(key) for each in info] if any(key in each for each in info or ()) else None


def copies_have(env: VectorEnv[Any, Any, Any], attribute: str) -> bool:
    """Whether this is a Sync or AsyncVectorEnv whose copies all have the attribute."""
    base = env.unwrapped
    return isinstance(base, BUILT_IN_VECTOR_ENVS) and all(base.call("has_wrapper_attr", attribute))


def _find_method(env: VectorEnv[Any, Any, Any]) -> Callable[[Bools], Any] | None:
    """Return a function that calls `action_masks()` for at least the given rows, or None."""
    layer: Any = env
    while layer is not env.unwrapped and not hasattr(layer, METHOD):
        layer = layer.env
    if callable(method := getattr(layer, METHOD, None)):
        return lambda _: method()
    if not copies_have(env, METHOD):
        return None
    if isinstance(layer, SyncVectorEnv):
        return lambda rows: [
            ask_for_mask(copy) if wanted else None
            for copy, wanted in zip(layer.envs, rows, strict=True)
        ]
    return lambda _: list(layer.call(METHOD))
