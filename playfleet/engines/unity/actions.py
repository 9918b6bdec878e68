"""Reads a behavior's action space, and encodes its actions without an object for each agent."""

import numpy as np

from playfleet.core.engine import Actions, BadMessage
from playfleet.core.specs import ActionSpec
from playfleet.engines.support.protos import Proto

MAX_CHOICES = 1 << 20  # continuous actions and the choices of all branches, together

_ACTION, _OLD, _CONTINUOUS, _DISCRETE = 1, 1, 6, 7  # field numbers
_SHIFTS, _MORE_FOLLOWS = np.array([0, 7, 14]), np.array([0x80, 0x80, 0])


def action_spec(brain: Proto) -> ActionSpec:
    """Read the action space from a behavior's description. Raises BadMessage."""
    continuous, branches = brain.actions.continuous, tuple(brain.actions.branches)
    if not continuous and not branches:  # before API 1.3
        sizes = tuple(brain.old_sizes)
        continuous, branches = (sum(sizes[:1]), ()) if brain.old_is_continuous else (0, sizes)
    if continuous < 0 or min(branches, default=1) < 1 or not (continuous or branches):
        raise BadMessage(
            f"the behavior '{brain.key}' with {continuous} continuous actions and the branches "
            f"{list(branches[:16])}: in Behavior Parameters, give it an action and no empty branch."
        )
    if continuous + sum(branches) > MAX_CHOICES:
        raise BadMessage(f"the behavior '{brain.key}' with over {MAX_CHOICES:,} actions.")
    return ActionSpec(continuous, branches)


class ActionWriter:
    """Encodes actions as protobuf, by filling a table of bytes with a row for each agent."""

    def __init__(self, spec: ActionSpec, old_fields: bool) -> None:
        """`old_fields` is for players before API 1.3, which read all actions as floats."""
        self._old_fields = old_fields
        # A varint may be padded, so those of large branches all take three bytes.
        self._wide = max(spec.branches, default=0) > 128
        float_bytes = 4 * (spec.heads if old_fields else spec.continuous)
        choice_bytes = 0 if old_fields else len(spec.branches) * (3 if self._wide else 1)
        floats = _blank_field(_OLD if old_fields else _CONTINUOUS, float_bytes)
        choices = _blank_field(_DISCRETE, choice_bytes)
        row = _field_head(_ACTION, len(floats + choices)) + floats + choices
        self._row = np.frombuffer(row, np.uint8)
        floats_end = len(row) - len(choices)
        self._floats = slice(floats_end - float_bytes, floats_end) if float_bytes else None
        self._choices = slice(len(row) - choice_bytes, len(row)) if choice_bytes else None

    def encode(self, actions: Actions) -> bytes:
        """Return the serialized `Actions` message."""
        table = np.empty((len(actions.continuous), len(self._row)), np.uint8)
        table[:] = self._row
        if self._floats:
            both = (actions.continuous, actions.discrete)
            floats = np.hstack(both) if self._old_fields else actions.continuous
            table[:, self._floats] = np.ascontiguousarray(floats, np.float32).view(np.uint8)
        if self._choices:
            choices = actions.discrete
            if self._wide:
                choices = choices[:, :, None] >> _SHIFTS & 0x7F | _MORE_FOLLOWS
            table[:, self._choices] = choices.reshape(len(table), -1)
        return table.tobytes()


def _blank_field(number: int, length: int) -> bytes:
    return _field_head(number, length) + bytes(length) if length else b""


def _field_head(number: int, length: int) -> bytes:
    head = bytearray([number << 3 | 2])
    while length > 0x7F:
        head.append(length & 0x7F | 0x80)
        length >>= 7
    return bytes([*head, length])
