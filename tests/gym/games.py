"""Environments whose every number can be worked out by hand."""

import ctypes
import time

import gymnasium
import numpy as np
from gymnasium import spaces
from pettingzoo import ParallelEnv


class Echo(gymnasium.Env):
    """Shows the last action, in arrays that it reuses. Episodes end by turns in both ways."""

    action_space = spaces.Dict(
        push=spaces.Box(np.float32([0, -4]), np.float32([10, 4])),
        keys=spaces.Tuple([spaces.Discrete(3, start=-1), spaces.MultiBinary(2)]),
    )
    observation_space = spaces.Dict(
        push=action_space["push"],
        key=spaces.Discrete(3, start=-1),
        screen=spaces.Box(0, 255, (20, 24, 3), np.uint8),
    )

    def __init__(self, length=2):
        self.length, self.episodes = length, 0
        self.push, self.screen = np.zeros(2, np.float32), np.zeros((20, 24, 3), np.uint8)
        self.screen[1, 2, 0] = 255

    def reset(self, seed=None, options=None):
        self.age, self.episodes = 0, self.episodes + 1
        self.push[:] = (options or {}).get("start", 0)
        return {"push": self.push, "key": -1, "screen": self.screen}, {}

    def step(self, action):
        assert self.action_space.contains(action)
        self.age, self.push[:] = self.age + 1, action["push"]
        seen = {"push": self.push, "key": action["keys"][0], "screen": self.screen}
        over, odd = self.age == self.length, self.episodes % 2 == 1
        return seen, self.age, over and odd, over and not odd, {}


class Faulty(gymnasium.Wrapper):
    def __init__(self, fault, after=3):
        super().__init__(gymnasium.make("CartPole-v1"))
        self.fault, self.left = fault, after

    def step(self, action):
        self.left -= 1
        if not self.left and self.fault == "segfault":
            ctypes.string_at(0)
        elif not self.left and self.fault == "raise":
            raise ValueError("the pole has snapped")
        elif not self.left:
            time.sleep(600)
        return super().step(action)


class Chase(ParallelEnv):
    """Two hunters, one of whom falls at once, and a prey that may not take its last action."""

    possible_agents = ("hunter_0", "hunter_1", "prey")

    def observation_space(self, agent):
        place = spaces.Box(0, 9, (1,))
        mask = spaces.MultiBinary(3)
        return spaces.Dict(observation=place, action_mask=mask) if agent == "prey" else place

    def action_space(self, agent):
        return spaces.Discrete(3) if agent == "prey" else spaces.Box(-1, 1, (1,))

    def reset(self, seed=None, options=None):
        self.agents, self.age = list(self.possible_agents), 0
        return self._seen(), {}

    def step(self, actions):
        assert set(actions) == set(self.agents) and actions["prey"] != 2
        self.age += 1
        seen, rewards = self._seen(), dict.fromkeys(actions, 1.0)
        fallen, late = {a: a == "hunter_1" for a in actions}, dict.fromkeys(actions, self.age == 2)
        self.agents = [a for a in actions if not (fallen[a] or late[a])]
        seen.pop("hunter_1", None)  # some environments give the fallen no last observation
        return seen, rewards, fallen, late, {}

    def _seen(self):
        place = np.float32([self.age])
        prey = {"observation": place, "action_mask": np.int8([1, 1, 0])}
        return {agent: prey if agent == "prey" else place for agent in self.agents}


def wordy():
    env = gymnasium.make("CartPole-v1")
    env.observation_space = spaces.Dict(mission=spaces.Text(8))
    return env


class Thrifty(gymnasium.vector.VectorEnv):
    """Fills the same arrays at every step."""

    num_envs = 1
    single_action_space = spaces.Discrete(2)
    single_observation_space = spaces.Dict(age=spaces.Box(0, 9), action_mask=spaces.MultiBinary(2))

    def reset(self, seed=None, options=None):
        self.age, self.mask = np.zeros(1, np.float32), np.array([[True, False]])
        return {"age": self.age, "action_mask": self.mask}, {}

    def step(self, actions):
        self.age += 1
        self.mask ^= True
        return {"age": self.age, "action_mask": self.mask}, self.age, [False], [False], {}


class Misshapen(gymnasium.Wrapper):
    def __init__(self, seen=None):
        super().__init__(gymnasium.make("CartPole-v1"))
        self.seen = seen

    def reset(self, seed=None, options=None):
        return list(self.seen), {}

    def close(self):
        raise SystemExit


class Sticky(Echo):
    def close(self):
        raise OSError("the door is stuck")


class Board(gymnasium.Env):
    """Its shape does not show which axis holds its planes."""

    observation_space, action_space = spaces.Box(0, 1, (24, 32, 27)), spaces.Discrete(2)

    def reset(self, seed=None, options=None):
        return np.zeros((24, 32, 27), np.float32), {}

    def step(self, action):
        return self.reset()[0], float(action), True, False, {}
