"""Converts a game's observation and action spaces to a BehaviorSpec, and Actions back.

An engine flattens its nested spaces into lists of leaves. Each observed leaf becomes a sensor,
and each acted one a head: some columns of the continuous actions, or some branches.
"""

import json
import math
from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from playfleet.core.arrays import Floats, Observations
from playfleet.core.engine import Actions, BadMessage
from playfleet.core.specs import ActionSpec, BehaviorSpec, SensorSpec

MASK_NAMES = ("action_mask", "action_masks")  # what games call their masks
MAX_VALUES = 1 << 24  # in one leaf, counting each choice
MAX_LEAVES = 1024
_UNBOUNDED = 1e30  # games write the largest float for "no bound"


@dataclass(frozen=True, slots=True)
class Box:
    """Real numbers. By default they are observed as an image if they have three dimensions."""

    name: str
    shape: tuple[int, ...]
    low: tuple[float, ...] = (-1.0,)  # one for all, or one for each; give them for actions only
    high: tuple[float, ...] = (1.0,)
    pixels: bool = False  # an image of bytes, 0 to 255
    channels_last: bool = False
    # If True, two dimensions are a grey image, and more than three a stack of frames, whose
    # channels are joined. If False, it is a vector whatever its shape.
    image: bool | None = None
    dtype: str = ""  # of an action, if not float32; for an integer type it is rounded


@dataclass(frozen=True, slots=True)
class Choices:
    """Integers, each from a range of its own size. They are observed one-hot."""

    name: str
    sizes: tuple[int, ...]
    scalar: bool = False  # one number, and not a list of one
    starts: tuple[int, ...] = ()  # the lowest value of each, if not 0
    shape: tuple[int, ...] = ()  # if they are not a flat list
    dtype: str = ""  # of an action, if not int64


@dataclass(frozen=True, slots=True)
class Flags:
    """Booleans. As an action, each is a branch with two choices."""

    name: str
    count: int
    shape: tuple[int, ...] = ()  # if they are not a flat list
    dtype: str = ""  # of an action, if not bool


Leaf = Box | Choices | Flags
_LEAVES: dict[str, type[Leaf]] = {"Box": Box, "Choices": Choices, "Flags": Flags}
_DTYPES = {Box: "float32", Choices: "int64", Flags: "bool"}
_ALWAYS_STORED = {"low", "high", "pixels", "channels_last", "scalar"}


class Head:
    """An acted leaf, and its columns in `Actions.continuous` (for a Box) or `Actions.discrete`."""

    def __init__(self, leaf: Leaf, start: int) -> None:
        self.leaf = leaf
        size = _width(leaf) if isinstance(leaf, Box) else len(_branches(leaf))
        self.columns = slice(start, start + size)
        self.scale: Floats | None = None
        self.offset: Floats | None = None
        self.bounds: tuple[Floats, Floats] | None = None  # where rounding could pass them
        self.dtype = np.dtype(leaf.dtype or _DTYPES[type(leaf)])
        self.whole = isinstance(leaf, Box) and self.dtype.kind != "f"
        if isinstance(leaf, Box):
            self.scale, self.offset = _scale_and_offset(leaf, size)
            self.bounds = None if self.scale is None else _bounds_in_float32(leaf, size)
        self._shape = shape_of(leaf)

    def values(self, actions: Actions) -> NDArray[Any]:
        """Return this head's actions in the leaf's shape, type and bounds.

        `export.adapter` builds the same computation into a model.
        """
        table = actions.continuous if isinstance(self.leaf, Box) else actions.discrete
        values: NDArray[Any] = table[:, self.columns]
        if self.scale is not None:
            values = values * self.scale + self.offset
        if self.whole:
            values = np.floor(values + 0.5)
        if self.bounds is not None:
            values = np.minimum(np.maximum(values, self.bounds[0]), self.bounds[1])
        if isinstance(self.leaf, Choices) and self.leaf.starts:
            values = values + self.leaf.starts
        return values.astype(self.dtype).reshape(len(values), *self._shape)


class Spaces:
    """One behavior's spaces, which convert observations and actions. Methods raise BadMessage."""

    def __init__(self, name: str, observed: Sequence[Leaf], acted: Sequence[Leaf]) -> None:
        _check(name, "observation", observed)
        _check(name, "action", acted)
        self.observed, self.heads = tuple(observed), []
        continuous, branches = 0, list[int]()
        for leaf in acted:
            self.heads.append(Head(leaf, continuous if isinstance(leaf, Box) else len(branches)))
            continuous += _width(leaf) if isinstance(leaf, Box) else 0
            branches += _branches(leaf)
        layout = [list(map(_stored, leaves)) for leaves in (observed, acted)]
        actions = ActionSpec(continuous, tuple(branches))
        self.spec = BehaviorSpec(name, tuple(map(_sensor, observed)), actions, json.dumps(layout))

    @classmethod
    def of(cls, spec: BehaviorSpec) -> "Spaces":
        """Rebuild the spaces that a spec was made from, as an export needs them."""
        observed, acted = (
            [_LEAVES[kind](**_with_tuples(stored)) for kind, stored in leaves]
            for leaves in json.loads(spec.layout)
        )
        return cls(spec.name, observed, acted)

    def observations(self, values: Sequence[ArrayLike]) -> Observations:
        """Encode one [agent, ...] for each observed leaf, flat or shaped. Always copies."""
        return [self._encode(leaf, each) for leaf, each in zip(self.observed, values, strict=True)]

    def actions(self, actions: Actions) -> list[NDArray[Any]]:
        """Return an [agent, ...] for each head, in its shape, type and bounds. Always copies."""
        return [head.values(actions) for head in self.heads]

    def _encode(self, leaf: Leaf, values: ArrayLike) -> NDArray[Any]:
        size = len(leaf.sizes) if isinstance(leaf, Choices) else _width(leaf)
        image = image_shape(leaf)
        dtype: Any = np.uint8 if image and isinstance(leaf, Box) and leaf.pixels else np.float32
        try:
            rows = np.array(values, np.float64 if isinstance(leaf, Choices) else dtype)
            rows = rows.reshape(len(rows), size)
        except (ValueError, TypeError, OverflowError):
            raise BadMessage(
                f"an observation '{leaf.name}' of {self.spec.name} that is not {size} numbers for "
                "each agent, as it had announced."
            ) from None
        if isinstance(leaf, Choices):
            return _one_hot(rows - leaf.starts if leaf.starts else rows, leaf.sizes)
        if image and isinstance(leaf, Box) and leaf.channels_last:
            rows = rows.reshape(-1, *leaf.shape[-3:]).transpose(0, 3, 1, 2).copy()
        return rows.reshape(-1, *image) if image else rows


def shape_of(leaf: Leaf) -> tuple[int, ...]:
    """Return the shape of one agent's value, as the game has it."""
    if isinstance(leaf, Box) or leaf.shape:
        return leaf.shape
    if isinstance(leaf, Choices):
        return () if leaf.scalar else (len(leaf.sizes),)
    return (leaf.count,)


def image_shape(leaf: Leaf) -> tuple[int, int, int] | None:
    """Return (channels, height, width) as the policy sees a leaf, or None for a vector."""
    if not isinstance(leaf, Box) or not (
        len(leaf.shape) == 3 if leaf.image is None else leaf.image
    ):
        return None
    height, width = leaf.shape[-3:-1] if leaf.channels_last else leaf.shape[-2:]
    return math.prod(leaf.shape) // (height * width), height, width


def _branches(leaf: Leaf) -> tuple[int, ...]:
    if isinstance(leaf, Box):
        return ()
    return leaf.sizes if isinstance(leaf, Choices) else (2,) * leaf.count


def _width(leaf: Leaf) -> int:
    if isinstance(leaf, Box):
        return math.prod(leaf.shape)
    return sum(leaf.sizes) if isinstance(leaf, Choices) else leaf.count


def _stored(leaf: Leaf) -> list[Any]:
    """Serialize a leaf for a spec. Defaults are left out, so a new option changes no layout."""
    values = {
        field.name: getattr(leaf, field.name)
        for field in fields(leaf)
        if field.name in _ALWAYS_STORED or getattr(leaf, field.name) != field.default
    }
    return [type(leaf).__name__, values]


def _sensor(leaf: Leaf) -> SensorSpec:
    if isinstance(leaf, Box) and (image := image_shape(leaf)):
        return SensorSpec(leaf.name, image, "uint8" if leaf.pixels else "float32")
    return SensorSpec(leaf.name, (_width(leaf),))


def _scale_and_offset(box: Box, size: int) -> tuple[Floats, Floats] | tuple[None, None]:
    """Return the map from [-1, 1] to the bounds, or Nones if it would change nothing.

    A missing bound lies 2 from the other. If both are missing, they are -1 and 1.
    """
    low, high = (np.broadcast_to(np.array(bound), size) for bound in (box.low, box.high))
    has_low, has_high = low > -_UNBOUNDED, high < _UNBOUNDED
    low = np.where(has_low, low, np.where(has_high, high - 2, -1))
    high = np.where(has_high, high, low + 2)
    if (low == -1).all() and (high == 1).all():
        return None, None
    return ((high - low) / 2).astype(np.float32), ((high + low) / 2).astype(np.float32)


def _bounds_in_float32(box: Box, size: int) -> tuple[Floats, Floats]:
    """Round the bounds inward, since float32(0.1), for one, is above 0.1."""

    def inward(bound: tuple[float, ...], toward: float) -> Floats:
        exact = np.broadcast_to(np.clip(bound, -_UNBOUNDED, _UNBOUNDED), size)
        rounded = exact.astype(np.float32)
        outside = (exact - rounded) * toward > 0
        return np.where(outside, np.nextafter(rounded, np.float32(toward * np.inf)), rounded)

    return inward(box.low, 1), inward(box.high, -1)


def _one_hot(rows: NDArray[Any], sizes: tuple[int, ...]) -> Floats:
    """Encode choices. One out of range gives NaN, and is reported as a bad observation."""
    valid = (rows >= 0) & (rows < sizes)
    columns = np.where(valid, rows, 0).astype(np.int64) + np.cumsum([0, *sizes[:-1]])
    hot = np.zeros((len(rows), sum(sizes)), np.float32)
    np.put_along_axis(hot, columns, np.where(valid, 1, np.nan), axis=1)
    return hot


def _check(behavior: str, role: str, leaves: Sequence[Leaf]) -> None:
    if not 1 <= len(leaves) <= MAX_LEAVES:
        raise BadMessage(f"{behavior} with {len(leaves)} {role}s: give it 1 to {MAX_LEAVES}.")
    for leaf in leaves:
        sides = leaf.shape if isinstance(leaf, Box) else (_width(leaf),)
        if not 1 <= _width(leaf) <= MAX_VALUES or min((*sides, *_branches(leaf), 1)) < 1:
            raise BadMessage(
                f"the {role} '{leaf.name}' of {behavior} with a size that is outside the limit of "
                f"1 to {MAX_VALUES:,} values."
            )


def _with_tuples(stored: dict[str, Any]) -> dict[str, Any]:
    return {key: tuple(each) if isinstance(each, list) else each for key, each in stored.items()}
