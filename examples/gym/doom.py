"""ViZDoom from small pictures. It needs `pip install vizdoom`.

playfleet train examples/gym/doom.yaml --env examples/gym/doom.py:make_env
"""

import gymnasium
import numpy as np
import vizdoom
import vizdoom.gymnasium_wrapper  # registers the ids
from gymnasium.wrappers import TransformObservation, TransformReward


def make_env(name: str = "VizdoomBasic-v1") -> gymnasium.Env:
    """Make a ViZDoom scenario with 30 by 40 images of one channel, and scaled rewards."""
    small = vizdoom.ScreenResolution.RES_160X120
    env = gymnasium.make(name, frame_skip=4, screen_resolution=small)
    picture = gymnasium.spaces.Box(0, 255, (30, 40), np.uint8)
    env = TransformObservation(env, lambda seen: _shrink(seen["screen"]), picture)
    return TransformReward(env, lambda reward: reward / 100)  # a hit is then worth about 1


def _shrink(screen: np.ndarray) -> np.ndarray:
    """Downsample to how red each spot is. In plain grey the monster is as bright as the wall."""
    spots = screen[::2, ::2].astype(np.int16)
    redness = (spots[:, :, 0] - spots[:, :, 1]).reshape(30, 2, 40, 2).sum((1, 3))
    return redness.clip(0, 255).astype(np.uint8)
