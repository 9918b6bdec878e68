"""Converts between a game's own observations and actions, and the arrays that a network uses.

The engines do this from what a running game declares. Here only a policy's stored spec is known.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from gymnasium import Space, spaces
from numpy.typing import NDArray

from playfleet.core.arrays import Floats, Ints, Observations
from playfleet.core.engine import Actions
from playfleet.core.specs import BehaviorSpec
from playfleet.engines.godot.plugins import PLUGINS
from playfleet.engines.spaces import (
    MASK_NAMES,
    Box,
    Choices,
    Flags,
    Leaf,
    Spaces,
    image_shape,
    shape_of,
)

_OBSERVATION, _ACTION = "obs", "action"  # what a space that is no dict is called in a spec


class HybridAction(NamedTuple):
    """The action of a Unity agent that has both continuous and discrete ones."""

    continuous: Floats
    discrete: Ints


class GameFormat(ABC):
    """How one behavior's game gives observations and takes actions.

    A *part* is the value of one sensor. Methods raise ValueError, LookupError or TypeError for
    values that do not fit.
    """

    shapes: list[tuple[int, ...]]  # of one agent's parts
    action_space: Space[Any]  # as far as masks need it

    @abstractmethod
    def parts(self, observation: Any) -> list[Any]:
        """Split an observation, or a batch of them, into its parts."""

    @abstractmethod
    def encode(self, parts: Sequence[NDArray[Any]]) -> Observations:
        """Encode parts that have a row for each agent."""

    @abstractmethod
    def observation(self, observations: Observations, agent: int) -> Any:
        """Return one agent's observation as the game gave it."""

    @abstractmethod
    def action(self, actions: Actions, agent: int | slice) -> Any:
        """Return one agent's action, or a batch of them, as the game takes it."""

    @abstractmethod
    def read_action(self, action: Any) -> tuple[Floats, Ints]:
        """Turn one agent's action into its rows of `Actions`."""

    def masks_in(self, observation: Any) -> list[Any]:
        """List the action masks that come inside an observation, or a batch of them."""
        return []

    def is_batch(self, parts: Sequence[NDArray[Any]]) -> bool:
        """Whether the parts have an axis for agents."""
        part, shape = max(zip(parts, self.shapes, strict=True), key=lambda p: math.prod(p[1]))
        return (
            part.shape[1:] == shape
            if part.size == math.prod(shape) and part.ndim
            else (part.ndim > len(shape))
        )


def format_of(spec: BehaviorSpec) -> GameFormat:
    """Return the format of the game that a spec came from."""
    return _SpacesFormat(spec) if spec.layout and not spec.own else _SensorsFormat(spec)


class _SensorsFormat(GameFormat):
    """Unity and Learning Agents: a list with an array for each sensor, or a lone sensor's array."""

    def __init__(self, spec: BehaviorSpec) -> None:
        self._spec, self.shapes = spec, [sensor.shape for sensor in spec.sensors]
        self.action_space = spaces.MultiDiscrete(list(spec.actions.branches))

    def parts(self, observation: Any) -> list[Any]:
        is_list = isinstance(observation, list | tuple) and len(observation) == len(self.shapes)
        if is_list and all(np.ndim(part) for part in observation):
            lone_row = len(self.shapes) == 1 and not isinstance(observation[0], np.ndarray)
            return [observation] if lone_row else list(observation)
        if self._spec.own:  # which has no action modifiers, then
            return [observation, np.zeros((*np.shape(observation)[:-1], *self.shapes[1]))]
        if len(self.shapes) > 1:
            raise ValueError(f"give a list of {len(self.shapes)} arrays, one for each sensor")
        return [observation]

    def encode(self, parts: Sequence[NDArray[Any]]) -> Observations:
        for part, shape in zip(parts, self.shapes, strict=True):
            if part.shape[1:] != shape:
                raise ValueError(f"found the shape {list(part.shape[1:])} for {list(shape)}")
        return [
            part if part.dtype == np.uint8 and part.ndim == 4 else part.astype(np.float32)
            for part in parts
        ]

    def observation(self, observations: Observations, agent: int) -> Any:
        parts = [values[agent] for values in observations]
        parts = [part / np.float32(255 if part.dtype == np.uint8 else 1) for part in parts]
        return parts[0] if len(parts) == 1 else parts

    def action(self, actions: Actions, agent: int | slice) -> Any:
        both = HybridAction(actions.continuous[agent], actions.discrete[agent])
        if not self._spec.actions.branches:
            return both.continuous
        return both if self._spec.actions.continuous else both.discrete

    def read_action(self, action: Any) -> tuple[Floats, Ints]:
        size, branches = self._spec.actions.continuous, self._spec.actions.branches
        if not (size and branches):
            action = (action, ()) if size else ((), action)
        continuous, discrete = action
        return np.reshape(continuous, size), np.reshape(discrete, len(branches))


class _SpacesFormat(GameFormat):
    """Gymnasium, PettingZoo, Godot and Schola: nested values, whose leaves have dotted names."""

    def __init__(self, spec: BehaviorSpec) -> None:
        self._spaces, self._always_dict = Spaces.of(spec), spec.plugin in PLUGINS
        self.shapes = [shape_of(leaf) for leaf in self._spaces.observed]
        self._acted = [head.leaf for head in self._spaces.heads]
        self.action_space = self._nest(
            self._acted, list(map(_space_of, self._acted)), _ACTION, spaces.Tuple, spaces.Dict
        )

    def parts(self, observation: Any) -> list[Any]:
        leaves = self._spaces.observed
        is_wrapped = isinstance(observation, Mapping) and "observation" in observation
        if is_wrapped and [leaf.name for leaf in leaves] == [_OBSERVATION]:  # PettingZoo's habit
            observation = observation.get(_OBSERVATION, observation["observation"])
        return [_find(observation, leaf.name, _OBSERVATION) for leaf in leaves]

    def encode(self, parts: Sequence[NDArray[Any]]) -> Observations:
        return self._spaces.observations(parts)

    def observation(self, observations: Observations, agent: int) -> Any:
        leaves = self._spaces.observed
        parts = [_decode(leaf, x[agent]) for leaf, x in zip(leaves, observations, strict=True)]
        return self._nest(leaves, parts, _OBSERVATION)

    def action(self, actions: Actions, agent: int | slice) -> Any:
        parts = [values[agent] for values in self._spaces.actions(actions)]
        return self._nest(self._acted, parts, _ACTION)

    def read_action(self, action: Any) -> tuple[Floats, Ints]:
        wanted = self._spaces.spec.actions
        continuous, discrete = np.empty(wanted.continuous), np.empty(len(wanted.branches))
        for head in self._spaces.heads:
            table, leaf = continuous if isinstance(head.leaf, Box) else discrete, head.leaf
            values = np.array(_find(action, leaf.name, _ACTION), float)
            values = values.reshape(len(table[head.columns]))
            if head.scale is not None:
                values = (values - head.offset) / np.where(head.scale, head.scale, 1)
            table[head.columns] = values - ((isinstance(leaf, Choices) and leaf.starts) or 0)
        return continuous, discrete  # type: ignore[return-value]

    def masks_in(self, observation: Any) -> list[Any]:
        if not isinstance(observation, Mapping):
            return []
        return [observation[name] for name in MASK_NAMES if observation.get(name) is not None]

    def _nest(
        self,
        leaves: Sequence[Leaf],
        values: Sequence[Any],
        whole: str,
        as_tuple: Callable[[list[Any]], Any] = tuple,
        as_dict: Callable[[list[tuple[str, Any]]], Any] = dict,
    ) -> Any:
        """Put the leaves' values into the dicts and tuples that their names describe."""
        named = [(leaf.name, value) for leaf, value in zip(leaves, values, strict=True)]
        if self._always_dict:
            return as_dict(named)

        def nest(below: list[tuple[str, Any]]) -> Any:
            if not below[0][0]:
                return below[0][1]
            groups: dict[str, list[tuple[str, Any]]] = {}
            for name, value in below:
                key, _, rest = name.partition(".")
                groups.setdefault(key, []).append((rest, value))
            if list(groups) == list(map(str, range(len(groups)))):
                return as_tuple(list(map(nest, groups.values())))
            return as_dict([(key, nest(group)) for key, group in groups.items()])

        if all(name.partition(".")[0] == whole for name, _ in named):
            named = [(name.partition(".")[2], value) for name, value in named]
        return nest(named)


def _find(value: Any, name: str, whole: str) -> Any:
    """Look a leaf up by its dotted name. A dict's key may hold dots itself."""
    keys = name.split(".")
    if keys[0] == whole and not isinstance(value, Mapping):
        del keys[0]
    while keys:
        if not isinstance(value, Mapping):
            value = value[int(keys.pop(0))]
            continue
        names = {str(key): part for key, part in value.items()}
        length = next((n for n in range(len(keys), 0, -1) if ".".join(keys[:n]) in names), 0)
        if not length:
            raise LookupError(f"it lacks '{name}'")
        value, keys = names[".".join(keys[:length])], keys[length:]
    return value


def _decode(leaf: Leaf, encoded: NDArray[Any]) -> Any:
    """Undo `Spaces.observations` for one agent."""
    if isinstance(leaf, Choices):
        parts = np.split(encoded, np.cumsum(leaf.sizes)[:-1])
        encoded = np.array([part.argmax() for part in parts]) + (leaf.starts or 0)
    elif isinstance(leaf, Flags):
        encoded = encoded.astype(np.int8)
    elif leaf.channels_last and image_shape(leaf):
        encoded = encoded.reshape(-1, leaf.shape[-1], *leaf.shape[-3:-1]).transpose(0, 2, 3, 1)
    return encoded.reshape(shape_of(leaf)).copy()[()]


def _space_of(leaf: Leaf) -> Space[Any]:
    if isinstance(leaf, Box):
        return spaces.Box(-1, 1, leaf.shape)
    if isinstance(leaf, Flags):
        return spaces.MultiBinary(list(shape_of(leaf)))
    if leaf.scalar:
        return spaces.Discrete(leaf.sizes[0])
    return spaces.MultiDiscrete(np.reshape(leaf.sizes, shape_of(leaf)))
