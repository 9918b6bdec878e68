"""Reads action masks, in every form that Gymnasium, PettingZoo and Stable-Baselines3 give them.

Each becomes one flat row of booleans, with a value for every choice of every branch in order.
"""

import math
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from gymnasium import Space, spaces
from numpy.typing import NDArray

from playfleet.core.arrays import Bools
from playfleet.core.engine import BadMessage
from playfleet.engines.spaces import MASK_NAMES

METHOD = "action_masks"  # of an environment, as sb3-contrib calls it

_FREE = 2  # in Gymnasium's mask of a MultiBinary space, where 0 and 1 force those values


class MaskReader:
    """Reads the masks of one behavior. Its methods raise BadMessage."""

    def __init__(self, behavior: str, action: Space[Any]) -> None:
        self._behavior, self._action = behavior, action
        self.width = _width(action)

    def read(self, masks: Iterable[Any]) -> Bools | None:
        """Return the actions that all of an agent's masks allow, or None if it has no mask."""
        allowed = None
        for mask in masks:
            row = self._read(mask)
            allowed = row if allowed is None else allowed & row
        return allowed

    def read_batch(self, batch: Any, present: Any, rows: NDArray[Any]) -> Bools:
        """Read a vector environment's masks as [copy, choice]. Only `rows` are read.

        `present` is Gymnasium's `_action_mask`, which marks the copies that gave one, or None.
        """
        copies = len(rows)
        rows = rows if present is None else rows & present
        allowed = np.ones((copies, self.width), bool)
        if isinstance(batch, np.ndarray) and batch.shape == allowed.shape and _is_binary(batch):
            allowed[rows] = batch[rows]
        else:
            for copy in rows.nonzero()[0].tolist():
                allowed[copy] = self._read(self._row(batch, copy, copies))
        return allowed

    def _row(self, batch: Any, copy: int, copies: int) -> Any:
        """Take one copy's mask. Gymnasium batches each part of a dict or a tuple separately."""
        if isinstance(batch, Mapping):
            return {
                key: self._row(part, copy, copies)
                for key, part in batch.items()
                if not (str(key).startswith("_") and key[1:] in batch)
                and (f"_{key}" not in batch or batch[f"_{key}"][copy])
            }
        if isinstance(batch, tuple):
            return tuple(self._row(part, copy, copies) for part in batch)
        if batch is None:
            return None
        if not _is_sequence(batch) or len(batch) != copies:
            raise BadMessage(
                f"the action masks {_show(batch)} for {self._behavior}, which do not have one row "
                f"for each of the vector environment's {copies} copies."
            )
        return batch[copy]

    def _read(self, mask: Any) -> Bools:
        try:
            return _flatten(self._action, mask)
        except ValueError:
            raise BadMessage(
                f"the action mask {_show(mask)} for {self._behavior}, which does not fit its "
                f"{self._action}. Give {self.width} values of 0 or 1, one for each choice, or the "
                "mask that this space's sample() takes."
            ) from None


def masks_in(info: Any) -> list[Any]:
    """List the action masks in an agent's info."""
    if not info or not isinstance(info, Mapping):
        return []
    return [info[name] for name in MASK_NAMES if info.get(name) is not None]


def ask_for_mask(env: Any) -> Any:
    """Call or read the `action_masks` of a Gymnasium environment or of any of its wrappers."""
    found = env.get_wrapper_attr(METHOD)
    return found() if callable(found) else found


def _flatten(space: Space[Any], mask: Any) -> Bools:
    """Turn a mask into one row of booleans. Raises ValueError if it does not fit the space."""
    if mask is None:
        return np.ones(_width(space), bool)
    if isinstance(mask, Mapping):
        if not isinstance(space, spaces.Dict) or not mask.keys() <= space.spaces.keys():
            raise ValueError
        return _joined((part, mask.get(key)) for key, part in space.items())
    numbers = _as_numbers(mask)
    if numbers is not None and numbers.size == _width(space) and _is_binary(numbers):
        return numbers.astype(bool).ravel()
    if numbers is not None and isinstance(space, spaces.MultiBinary):
        return _switches(numbers.reshape(math.prod(space.shape)))
    if not _is_sequence(mask):
        raise ValueError
    return _joined(zip(_parts(space), mask, strict=True))


def _joined(parts: Iterable[tuple[Space[Any], Any]]) -> Bools:
    return np.concatenate([_flatten(space, mask) for space, mask in parts])


def _parts(space: Space[Any]) -> list[Space[Any]]:
    """Split a space into the parts that a sequence of masks describes."""
    if isinstance(space, spaces.Dict):
        return list(space.values())
    if isinstance(space, spaces.Tuple):
        return list(space)
    if isinstance(space, spaces.MultiDiscrete):
        return [spaces.MultiDiscrete(n) if n.ndim else spaces.Discrete(n) for n in space.nvec]
    raise ValueError


def _switches(mask: NDArray[Any]) -> Bools:
    """Expand a MultiBinary mask into two booleans for each switch: may be off, may be on.

    A boolean says whether the switch may be on. A number is Gymnasium's 0, 1 or 2.
    """
    if not np.isin(mask, (0, 1, _FREE)).all():
        raise ValueError
    may_be_off = np.ones_like(mask) if mask.dtype == bool else mask != 1
    return np.stack([may_be_off, mask != 0], axis=1).ravel()


def _width(space: Space[Any]) -> int:
    if isinstance(space, spaces.Dict | spaces.Tuple):
        return sum(map(_width, _parts(space)))
    if isinstance(space, spaces.MultiBinary):
        return 2 * math.prod(space.shape)
    if isinstance(space, spaces.MultiDiscrete):
        return int(space.nvec.sum())
    return int(space.n) if isinstance(space, spaces.Discrete) else 0


def _as_numbers(mask: Any) -> NDArray[Any] | None:
    try:
        numbers = np.asarray(mask)
    except ValueError:  # its parts differ in length
        return None
    return numbers if numbers.dtype.kind in "biuf" else None


def _is_binary(values: NDArray[Any]) -> bool:
    kind = values.dtype.kind
    return kind == "b" or (kind in "iuf" and bool(((values == 0) | (values == 1)).all()))


def _is_sequence(value: Any) -> bool:
    return isinstance(value, list | tuple) or (not isinstance(value, str) and np.ndim(value) > 0)


def _show(mask: Any) -> str:
    if isinstance(mask, np.ndarray):
        return f"{str(mask.tolist())[:100]} of the shape {list(mask.shape)}"
    return " ".join(repr(mask).split())[:100]
