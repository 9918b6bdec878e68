"""Converts between one type of agent's Gymnasium spaces and our leaves and arrays."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import reduce
from operator import getitem
from typing import Any

import numpy as np
from gymnasium import Space, spaces
from numpy.typing import NDArray

from playfleet.core.arrays import Observations
from playfleet.core.engine import Actions
from playfleet.core.errors import UsageError
from playfleet.core.specs import BehaviorSpec
from playfleet.engines.gym.masks import MaskReader
from playfleet.engines.spaces import MASK_NAMES, Box, Choices, Flags, Leaf, Spaces
from playfleet.engines.support.images import ImageLayouts
from playfleet.settings.schema import ImageLayout

Keys = tuple[str | int, ...]  # from a space to one of its leaves


class AgentType:
    """The agents that share a behavior: their spaces, action masks and conversions."""

    def __init__(
        self,
        name: str,
        observation: Space[Any],
        action: Space[Any],
        layouts: Mapping[str, ImageLayout] | None = None,
        frames: int = 0,
    ) -> None:
        """`frames` is the size of the stack that FrameStackObservation makes, or 0."""
        self.name, self._action, self._frames = name, action, frames
        self._is_dict = isinstance(observation, spaces.Dict)
        self.masks = MaskReader(name, action)
        self._acted = list(_leaves(action))
        self._observed = list(_leaves(observation))
        declared = observation.spaces if isinstance(observation, spaces.Dict) else {}
        self.masked = bool(
            self.masks.width and declared.keys() & MASK_NAMES
        )  # a step can set it too
        self._boolean_masks: set[str] = set()  # masks that are read as booleans
        if any(isinstance(space, spaces.MultiBinary) for _, space in self._acted):
            self._boolean_masks = {
                key for key in MASK_NAMES if _holds_only_0_and_1(declared.get(key))
            }
        if isinstance(action, spaces.Discrete):  # only then is the mask hidden from the policy
            others = [each for each in self._observed if each[0] != (MASK_NAMES[0],)]
            self._observed = others or self._observed
        images = ImageLayouts(layouts or {}, name)
        self.spaces = Spaces(
            name,
            [
                _observed(_name(keys, "obs"), space, images, frames)
                for keys, space in self._observed
            ],
            [_acted(_name(keys, "action"), space) for keys, space in self._acted],
        )

    @property
    def spec(self) -> BehaviorSpec:
        """The behavior's spec, which is `masked` once the game has sent an action mask."""
        return replace(self.spaces.spec, masked=self.masked)

    def observations(self, each: Sequence[Any]) -> Observations:
        """Encode a list with one observation for each agent."""
        if not self._is_dict:
            # PettingZoo's tutorial declares only the observation, and sends it beside its mask.
            each = [one["observation"] if isinstance(one, dict) else one for one in each]
        columns = [[_at(one, keys) for one in each] for keys, _ in self._observed]
        return self.spaces.observations(columns)

    def batched_observations(self, batch: Any) -> Observations:
        """Encode a vector environment's observation, whose leaves have a row for each agent."""
        return self.spaces.observations([_at(batch, keys) for keys, _ in self._observed])

    def masks_in(self, observation: Any, batched: bool = False) -> list[Any]:
        """List the action masks inside an observation, or inside a batch of them."""
        if isinstance(observation, np.ndarray) or not isinstance(observation, Mapping):
            return []
        masks = []
        for key in MASK_NAMES:
            if (mask := observation.get(key)) is not None:
                mask = _newest_frame(mask, int(batched)) if self._frames else mask
                masks.append(np.asarray(mask, bool) if key in self._boolean_masks else mask)
        return masks

    def actions(self, actions: Actions) -> list[Any]:
        """Return one element of the action space for each agent."""
        columns = self._columns(actions)
        if not self._acted[0][0]:
            return list(columns[0])
        return [_nest(self._action, iter(row)) for row in zip(*columns, strict=True)]

    def batched_actions(self, actions: Actions) -> Any:
        """Return the actions as a vector environment takes them."""
        return _nest(self._action, iter(self._columns(actions)))

    def _columns(self, actions: Actions) -> list[NDArray[Any]]:
        """Return each head's actions. A float64 Box is clipped again, as float32 can miss it."""
        return [
            values.clip(space.low, space.high) if values.dtype == np.float64 else values
            for values, (_, space) in zip(self.spaces.actions(actions), self._acted, strict=True)
        ]


def _leaves(space: Space[Any], keys: Keys = ()) -> Iterator[tuple[Keys, Any]]:
    if isinstance(space, spaces.Dict | spaces.Tuple):
        for key, part in space.items() if isinstance(space, spaces.Dict) else enumerate(space):
            yield from _leaves(part, (*keys, key))
    else:
        yield keys, space


def _nest(space: Space[Any], leaves: Iterator[Any]) -> Any:
    if isinstance(space, spaces.Dict):
        return {key: _nest(part, leaves) for key, part in space.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(_nest(part, leaves) for part in space)
    return next(leaves)


def _at(value: Any, keys: Keys) -> Any:
    return reduce(getitem, keys, value)


def _name(keys: Keys, whole: str) -> str:
    return ".".join(map(str, keys if keys and isinstance(keys[0], str) else (whole, *keys)))


def _holds_only_0_and_1(space: Any) -> bool:
    """Whether a mask's space lacks the 2 that means "free" in Gymnasium's MultiBinary masks."""
    if isinstance(space, spaces.Box):
        return bool(space.low.min() == 0 and space.high.max() == 1)
    return isinstance(space, spaces.MultiBinary)


def _newest_frame(stack: Any, axis: int) -> Any:
    if isinstance(stack, Mapping):
        return {key: _newest_frame(part, axis) for key, part in stack.items()}
    if isinstance(stack, tuple):
        return tuple(_newest_frame(part, axis) for part in stack)
    return np.take(stack, -1, axis) if np.ndim(stack) > axis + 1 else stack


def _observed(name: str, space: Any, images: ImageLayouts, frames: int) -> Leaf:
    if not isinstance(space, spaces.Box):
        return _discrete(name, space, dtype="")
    pixels = space.dtype == np.uint8 and bool(space.high.max() > 1)
    return images.box(name, space.shape, pixels, stacked=space.shape[:1] == (frames,))


def _acted(name: str, space: Any) -> Leaf:
    if not isinstance(space, spaces.Box):
        return _discrete(name, space, dtype=str(space.dtype))
    low = np.where(space.bounded_below, space.low, -np.inf)  # an integer type has no infinity
    high = np.where(space.bounded_above, space.high, np.inf)
    bounds = tuple(map(float, low.flat)), tuple(map(float, high.flat))
    return Box(name, space.shape, *bounds, dtype=str(space.dtype))


def _discrete(name: str, space: Any, dtype: str) -> Leaf:
    if not isinstance(space, spaces.Discrete | spaces.MultiDiscrete | spaces.MultiBinary):
        raise UsageError(
            f"The environment's '{name}' is a {type(space).__name__} space, which playfleet cannot "
            "use. Wrap it into Box, Discrete, MultiDiscrete or MultiBinary spaces, or drop it."
        )
    shape = tuple(map(int, space.shape or ()))
    grid = shape if len(shape) > 1 else ()
    if isinstance(space, spaces.MultiBinary):
        return Flags(name, math.prod(shape), grid, dtype)
    sizes = np.ravel(space.n if isinstance(space, spaces.Discrete) else space.nvec).tolist()
    starts = np.ravel(space.start).tolist() if np.any(space.start) else ()
    return Choices(name, tuple(sizes), not shape, tuple(starts), grid, dtype)
