"""Converts Schola's spaces to leaves, and its points (the values of a space) to arrays."""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from playfleet.core.arrays import Observations
from playfleet.core.engine import Actions, BadMessage
from playfleet.engines.schola.messages import UINT8, Space
from playfleet.engines.spaces import Box, Choices, Flags, Leaf, Spaces
from playfleet.engines.support.images import MIN_SIDE, ImageLayouts
from playfleet.engines.support.protos import Proto
from playfleet.settings.schema import ImageLayout

Keys = tuple[str, ...]  # the path to a leaf, through nested dictionaries


class Points:
    """Reads one behavior's observations, and writes its actions."""

    def __init__(self, name: str, definition: Proto, layouts: Mapping[str, ImageLayout]) -> None:
        images = ImageLayouts(layouts, name)
        observed = dict(_branches(Space.FromString(definition.observed)))
        acted = dict(_branches(Space.FromString(definition.acted)))
        self._observed, self._acted = list(observed), list(acted)
        self.spaces = Spaces(
            name,
            [_observed(".".join(keys) or "obs", space, images) for keys, space in observed.items()],
            [_acted(".".join(keys) or "action", space) for keys, space in acted.items()],
        )

    def unbindable_key(self) -> str | None:
        """Return a key that Schola's policy could not bind to a model's tensor, or None."""
        nested = [keys for keys in [*self._observed, *self._acted] if len(keys) > 1]
        shared = [keys for keys in self._acted if keys and keys in self._observed]
        return next((".".join(keys) for keys in nested + shared), None)

    def read(self, points: Sequence[Proto]) -> Observations:
        """Encode one observation point for each agent."""
        return self.spaces.observations(
            [
                [_value(leaf, _find(point, keys)) for point in points]
                for leaf, keys in zip(self.spaces.observed, self._observed, strict=True)
            ]
        )

    def write(self, actions: Actions, points: Sequence[Proto]) -> None:
        """Write the actions into one empty point for each agent."""
        heads = zip(self.spaces.heads, self._acted, self.spaces.actions(actions), strict=True)
        for head, keys, values in heads:
            for point, value in zip(points, values, strict=True):
                _fill(head.leaf, _make(point, keys), value)


def describe_spaces(definition: Proto) -> Hashable:
    """Return a key that is equal for agents that can share a policy.

    The bounds of observations are not part of it.
    """
    observed = tuple(
        (keys, _discrete("", space) or (_shape(space.box), space.box.dtype == UINT8))
        for keys, space in _branches(Space.FromString(definition.observed))
    )
    acted = _branches(Space.FromString(definition.acted))
    return observed, tuple(_acted(".".join(keys) or "action", space) for keys, space in acted)


def _branches(space: Proto, keys: Keys = ()) -> Iterator[tuple[Keys, Proto]]:
    """Yield a space's leaves sorted by key, since a map has no order on the wire."""
    if not space.HasField("dict"):
        yield keys, space
    for entry in sorted(space.dict.entries, key=lambda entry: str(entry.key)):
        yield from _branches(entry.value, (*keys, entry.key))


def _discrete(name: str, space: Proto) -> Leaf | None:
    if space.HasField("discrete"):
        return Choices(name, (space.discrete.size,), scalar=True)
    if space.HasField("multi_discrete"):
        return Choices(name, tuple(space.multi_discrete.values))
    if space.HasField("multi_binary"):
        return Flags(name, space.multi_binary.size)
    return None


def _shape(box: Proto) -> tuple[int, ...]:
    return tuple(box.shape) or (len(box.bounds),)


def _observed(name: str, space: Proto, images: ImageLayouts) -> Leaf:
    if leaf := _discrete(name, space):
        return leaf
    shape = _shape(space.box)
    min_side = 1 if len(shape) == 3 else MIN_SIDE  # a camera may have any size
    return images.box(name, shape, space.box.dtype == UINT8, min_side=min_side)


def _acted(name: str, space: Proto) -> Leaf:
    if leaf := _discrete(name, space):
        return leaf
    box, shape = space.box, _shape(space.box)
    if len(box.bounds) != np.prod(shape):
        raise BadMessage(f"the action '{name}' with {len(box.bounds)} bounds for {list(shape)}.")
    return Box(name, shape, tuple(b.low for b in box.bounds), tuple(b.high for b in box.bounds))


def _find(point: Proto, keys: Keys) -> Proto:
    for key in keys:
        point = next((entry.value for entry in point.dict.entries if entry.key == key), None)
        if point is None:
            raise BadMessage(f"an observation without the key '{key}', which it had announced.")
    return point


def _make(point: Proto, keys: Keys) -> Proto:
    """Return the point at `keys`, adding it if need be. Keys must come in sorted order."""
    for key in keys:
        entries = point.dict.entries
        point = (entries[-1] if entries and entries[-1].key == key else entries.add(key=key)).value
    return point


def _value(leaf: Leaf, point: Proto) -> Any:
    if isinstance(leaf, Box):
        return np.frombuffer(values := point.box.values, "<f4", len(values) // 4)
    if isinstance(leaf, Flags):
        return point.multi_binary.values[:]
    return point.discrete.value if leaf.scalar else point.multi_discrete.values[:]


def _fill(leaf: Leaf, point: Proto, value: Any) -> None:
    if isinstance(leaf, Box):
        point.box.values = value.tobytes()
        point.box.shape.extend(leaf.shape)
    elif isinstance(leaf, Flags):
        point.multi_binary.values.extend(value.tolist())
    elif leaf.scalar:
        point.discrete.value = int(value)
    else:
        point.multi_discrete.values.extend(value.tolist())
