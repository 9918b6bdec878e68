"""Autoreset modes, which say when a vector environment resets a copy whose episode has ended.

With `next_step`, the following step only resets it. With `same_step`, the step that ends the
episode returns the next one's first observation. With `disabled`, we reset it.
"""

import re
from typing import Any, get_args

import numpy as np
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv, VectorEnv

from playfleet.core.arrays import Bools, Floats, Observations
from playfleet.core.errors import UsageError
from playfleet.settings.schema import Autoreset

_REMEDY = (
    "Set fleet_settings.autoreset to next_step, same_step or disabled, or give the environment "
    "metadata['autoreset_mode']."
)


def declared_mode(env: VectorEnv[Any, Any, Any]) -> Autoreset | None:
    """Return the environment's declared mode, or None. Raises UsageError for an unknown one."""
    base, declared = env.unwrapped, env.metadata.get("autoreset_mode")
    if isinstance(base, SyncVectorEnv | AsyncVectorEnv) and env.metadata is base.metadata:
        # Gymnasium 1.0 has only one mode, and 1.1 shares this metadata among its environments.
        declared = getattr(base, "autoreset_mode", "next_step")
    if declared is None:
        return None
    modes: tuple[Autoreset, ...] = get_args(Autoreset)
    for mode in modes:
        if _letters(mode) == _letters(str(getattr(declared, "value", declared))):
            return mode
    raise UsageError(f"The vector environment declares the autoreset mode {declared!r}. {_REMEDY}")


class NextStepCheck:
    """Refuses an environment that declares no mode, unless its steps show that it is `next_step`.

    The step after an end must then always pay nothing and end nothing. A sparse game's first step
    does that too, so there must also be proof that this step is a reset: either the game's first
    steps pay, or it shows a starting observation that the step before did not.
    """

    def __init__(self, starts: Observations) -> None:
        self._starts = set(_rows(starts))
        self._first_steps_rewarded: bool | None = None
        self._proven = False

    def check(
        self,
        resetting: Bools,
        before: Observations,
        after: Observations,
        rewards: Floats,
        ended: Bools,
    ) -> None:
        """Check a step that should only have reset the `resetting` copies. Raises UsageError."""
        if self._first_steps_rewarded is None:
            self._first_steps_rewarded = bool(rewards.all())
        if not resetting.any():
            return
        if rewards[resetting].any() or ended[resetting].any():
            raise self._refusal("the step after an episode's end was more than a reset")
        if not (self._proven or self._first_steps_rewarded):
            finals, firsts = (_rows([s[resetting] for s in each]) for each in (before, after))
            if not self._starts.issuperset(firsts) or self._starts.intersection(finals):
                raise self._refusal("its steps do not show it")
        self._proven = True

    @staticmethod
    def _refusal(finding: str) -> UsageError:
        return UsageError(
            f"The vector environment does not declare when it resets a copy, and {finding}. "
            + _REMEDY
        )


def _rows(observations: Observations) -> list[bytes]:
    return [b"".join(map(np.ndarray.tobytes, row)) for row in zip(*observations, strict=True)]


def _letters(text: str) -> str:
    return re.sub(r"[^a-z]", "", text.lower())
