"""Gets pictures from an environment's `render()`, for `playfleet watch` and the report."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

import gymnasium
import numpy as np

from playfleet.core.errors import PlayfleetError
from playfleet.core.picture import Picture
from playfleet.engines.gym.turns import TurnBasedEnv

MODE = "rgb_array"
USUAL_RATE = 30.0  # for an environment whose metadata has no `render_fps`


def make_rendering(make: Callable[..., Any]) -> Any:
    """Make an environment in the render mode that gives pictures, if it has that mode."""
    with suppress(Exception):  # it takes no mode, or not this one; any other error comes again
        return make(render_mode=MODE)
    env = make()
    base = getattr(env, "unwrapped", env)
    if MODE in _metadata(env).get("render_modes", ()) and not getattr(env, "render_mode", None):
        for each in (base, *(copy.unwrapped for copy in getattr(base, "envs", ()))):
            each.render_mode = MODE
    return env


class Renderer:
    """Renders an environment after each reset and each step.

    It sits inside those two calls, since a finished environment is reset before its exchange is
    sent, and the episode's last picture would be lost.
    """

    def __init__(self, env: Any) -> None:
        self._env = env
        self._rate = float(_metadata(env).get("render_fps") or USUAL_RATE)
        # Such a game's rate counts whole rounds, and it is rendered after each agent's turn.
        self._in_rounds = isinstance(env, TurnBasedEnv) and _metadata(env).get("is_parallelizable")
        self._pictures: list[Picture] = []
        modes = _metadata(env).get("render_modes") or [MODE]
        if MODE in modes and getattr(env, "render_mode", MODE) == MODE:
            for name in ("reset", "step"):
                vars(env)[name] = partial(self._render_after, getattr(env, name))

    def take(self) -> list[Picture]:
        """Remove and return the pictures since the last call."""
        pictures, self._pictures = self._pictures, []
        return pictures

    def _render_after(self, call: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
        result = call(*arguments, **keywords)
        try:
            rendered = self._env.render()
        except NotImplementedError:
            return result
        except gymnasium.error.DependencyNotInstalled as error:
            raise PlayfleetError(f"The environment cannot render: {error}") from None
        if isinstance(self._env, gymnasium.vector.VectorEnv) and rendered is not None:
            rendered = rendered[0]
        if np.ndim(rendered) in (2, 3):
            turns = max(len(self._env.agents), 1) if self._in_rounds else 1
            self._pictures.append(Picture(_as_rgb(np.asarray(rendered)), self._rate * turns))
        return result


def _metadata(env: Any) -> dict[str, Any]:
    return getattr(env, "metadata", None) or {}


def _as_rgb(image: Any) -> Any:
    """Copy an image as three channels of bytes. Floats that stay within 1 are scaled up."""
    image = np.atleast_3d(image)
    if image.dtype.kind in "fb" and image.max() <= 1:
        image = image * 255.0
    colors = [0, 1, 2] if image.shape[2] >= 3 else [0, 0, 0]
    return np.ascontiguousarray(image[..., colors].clip(0, 255), np.uint8)
