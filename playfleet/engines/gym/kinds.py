"""One kind of agent: its Gymnasium spaces as leaves, and its values on the way in and out."""

import math
from collections.abc import Iterator, Sequence
from functools import reduce
from operator import getitem
from typing import Any

import numpy as np
from gymnasium import Space, spaces
from numpy.typing import NDArray

from playfleet.core.arrays import Observations
from playfleet.core.engine import Actions
from playfleet.core.errors import UsageError
from playfleet.engines.spaces import Box, Choices, Flags, Leaf, Spaces

MASK = "action_mask"
SMALLEST_IMAGE = 20  # pixels a side; what `vis_encode_type: simple` needs

Keys = tuple[str | int, ...]  # from a space to one of its leaves


class Kind:
    def __init__(self, name: str, observation: Space[Any], action: Space[Any]) -> None:
        self._action = action
        self._acted = list(_leaves(action))
        self._observed = list(_leaves(observation))
        choices = isinstance(action, spaces.Discrete)
        self.masked = choices and any(keys == (MASK,) for keys, _ in self._observed)
        self._observed = [each for each in self._observed if not self.masked or each[0] != (MASK,)]
        self._starts = [_start(space) for _, space in self._observed]
        self._action_starts = [_start(space) for _, space in self._acted]
        self.spaces = Spaces(
            name,
            [_observed(_name(keys, "obs"), space) for keys, space in self._observed],
            [_acted(_name(keys, "action"), space) for keys, space in self._acted],
        )

    def observations(self, each: Sequence[Any]) -> Observations:
        """From one observation for each agent."""
        return self._sense([[_at(one, keys) for one in each] for keys, _ in self._observed])

    def batched_observations(self, batch: Any) -> Observations:
        """From a vector environment's, in which each leaf has a row for each agent."""
        return self._sense([_at(batch, keys) for keys, _ in self._observed])

    def actions(self, actions: Actions) -> list[Any]:
        """One action for each agent."""
        columns = self._columns(actions)
        if not self._acted[0][0]:
            return list(columns[0])
        return [_nest(self._action, iter(row)) for row in zip(*columns, strict=True)]

    def batched_actions(self, actions: Actions) -> Any:
        return _nest(self._action, iter(self._columns(actions)))

    def _sense(self, columns: list[Any]) -> Observations:
        return self.spaces.observations(
            [
                column if start is None else np.subtract(column, start)
                for column, start in zip(columns, self._starts, strict=True)
            ]
        )

    def _columns(self, actions: Actions) -> list[NDArray[Any]]:
        columns = []
        heads = zip(self.spaces.actions(actions), self._acted, self._action_starts, strict=True)
        for values, (_, space), start in heads:
            values = values.reshape(len(values), *space.shape)
            if isinstance(space, spaces.Box):  # rounding must not carry it past a bound
                whole = space.dtype.kind != "f"
                values = (values.round() if whole else values).clip(space.low, space.high)
            elif start is not None:
                values = values + start
            columns.append(values.astype(space.dtype))  # a copy, for it to keep or change
        return columns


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


def _start(space: Any) -> Any:
    """Of a discrete space that does not count from 0."""
    start = getattr(space, "start", 0)
    return start if np.any(start) else None


def _observed(name: str, space: Any) -> Leaf:
    if not isinstance(space, spaces.Box):
        return _discrete(name, space)
    shape, pixels = space.shape, space.dtype == np.uint8 and bool(space.high.max() > 1)
    if len(shape) == 2 and pixels and min(shape) >= SMALLEST_IMAGE:
        shape = (1, *shape)
    if len(shape) == 3 and sorted(shape)[1] >= SMALLEST_IMAGE:
        return Box(name, shape, pixels=pixels, channels_last=shape[2] < shape[0])
    if len(shape) > 3 and pixels:
        raise UsageError(
            f"The environment's '{name}' is a stack of images, {list(shape)}. Make the frames grey "
            "before stacking them, or join them into (channels, height, width)."
        )
    return Box(name, (math.prod(shape),))


def _acted(name: str, space: Any) -> Leaf:
    if not isinstance(space, spaces.Box):
        return _discrete(name, space)
    low, high = (tuple(map(float, bound.flat)) for bound in (space.low, space.high))
    return Box(name, space.shape, low, high)


def _discrete(name: str, space: Any) -> Leaf:
    if isinstance(space, spaces.Discrete):
        return Choices(name, (int(space.n),), scalar=True)
    if isinstance(space, spaces.MultiDiscrete):
        return Choices(name, tuple(map(int, space.nvec.flat)))
    if isinstance(space, spaces.MultiBinary):
        return Flags(name, math.prod(space.shape))
    raise UsageError(
        f"The environment's '{name}' is a {type(space).__name__} space, which playfleet cannot "
        "use. Wrap it into Box, Discrete, MultiDiscrete or MultiBinary spaces, or drop it."
    )
