"""The suite's Gymnasium games, as a factory for `--env`. Each imports its package when made."""

import importlib
import warnings

import gymnasium
import numpy as np
from gymnasium import spaces, wrappers


def make(name: str, reward_scale: float = 1.0) -> gymnasium.Env:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # the published curves are of v4, which is called outdated
        env = _SPECIAL.get(name, _registered)(name)
    if reward_scale == 1:
        return env
    return wrappers.TransformReward(env, lambda reward: reward_scale * float(reward))


def _registered(name: str) -> gymnasium.Env:
    return gymnasium.make(name, disable_env_checker=True)


def _door_key(name: str) -> gymnasium.Env:
    """The agent's view of 7 by 7 cells, without the mission's text."""
    return _as_vector(importlib.import_module("minigrid.wrappers").ImgObsWrapper(_registered(name)))


def _breakout(_name: str) -> gymnasium.Env:
    """With a time limit, since a deterministic agent can keep the ball in a loop for ever."""
    env = importlib.import_module("minatar.gym").BaseEnv("breakout", use_minimal_action_set=True)
    return _as_vector(wrappers.TimeLimit(env, 2500))


def _repeat_previous(_name: str) -> gymnasium.Env:
    return importlib.import_module("popgym.envs.repeat_previous").RepeatPreviousEasy()


def _as_vector(env: gymnasium.Env) -> gymnasium.Env:
    space = spaces.Box(0, 255, (int(np.prod(env.observation_space.shape)),), np.float32)
    return wrappers.TransformObservation(env, lambda cells: cells.astype(np.float32).ravel(), space)


_SPECIAL = {
    "MiniGrid-DoorKey-5x5-v0": _door_key,
    "MinAtar/Breakout-v1": _breakout,
    "popgym-RepeatPreviousEasy-v0": _repeat_previous,
}
