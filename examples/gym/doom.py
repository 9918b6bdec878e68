"""ViZDoom from small grey pictures. It needs `pip install vizdoom`.

playfleet train examples/gym/doom.yaml --env examples/gym/doom.py:make_env
"""

import gymnasium
import numpy as np
import vizdoom
import vizdoom.gymnasium_wrapper  # registers the ids
from gymnasium.wrappers import TransformObservation, TransformReward


def make_env(name: str = "VizdoomBasic-v1") -> gymnasium.Env:
    small = vizdoom.ScreenResolution.RES_160X120
    env = gymnasium.make(name, frame_skip=4, screen_resolution=small)
    picture = gymnasium.spaces.Box(0, 255, (30, 40), np.uint8)
    env = TransformObservation(env, lambda seen: _shrink(seen["screen"]), picture)
    return TransformReward(env, lambda reward: reward / 100)  # a hit is then worth about 1


def _shrink(screen: np.ndarray) -> np.ndarray:
    return screen[:, :, 0].reshape(30, 4, 40, 4).mean((1, 3)).astype(np.uint8)
