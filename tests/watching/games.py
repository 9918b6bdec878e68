"""Games whose pictures tell which step they show."""

import os

import gymnasium
import numpy as np


class Counter(gymnasium.Env):
    """Episode N has `lengths[N]` steps, each worth 1. Red is 20 * step, and green 20 * N."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 10}
    observation_space = gymnasium.spaces.Box(-1, 1, (4,))
    action_space = gymnasium.spaces.Discrete(2)

    def __init__(self, render_mode=None, lengths=(2, 3, 1), dies_in=None):
        self.render_mode, self.lengths, self.dies_in = render_mode, lengths, dies_in
        self.episode = -1

    def reset(self, *, seed=None, options=None):
        self.episode, self.steps = self.episode + 1, 0
        return self.observe(), {}

    def step(self, action):
        if self.episode == self.dies_in:
            os._exit(7)
        self.steps += 1
        ended = self.steps == self.lengths[self.episode % len(self.lengths)]
        return self.observe(), 1.0, ended, False, {}

    def observe(self):
        return np.zeros(4, np.float32)

    def render(self):
        if self.render_mode == "rgb_array":
            return np.full((21, 33, 3), (20 * self.steps, 20 * self.episode % 256, 0), np.uint8)
        return None


def takes_no_mode():
    return Counter()


def vector():
    return gymnasium.vector.SyncVectorEnv([Counter, lambda: Counter(lengths=[1])])


class Blind(Counter):
    metadata = {"render_modes": []}

    def __init__(self, render_mode=None):
        assert render_mode is None
        super().__init__()


class Eyes(Blind):
    observation_space = gymnasium.spaces.Box(0, 255, (20, 20, 3), np.uint8)

    def observe(self):
        return np.full((20, 20, 3), (20 * self.steps, 20 * self.episode, 0), np.uint8)
