"""A game with PettingZoo's AEC API."""

import numpy as np
from gymnasium import spaces
from pettingzoo import AECEnv


class Nim(AECEnv):
    """Each takes one or two stones in turn, and the last stone wins 1 from the other player.

    Each stone also costs the player who is waiting 0.25.
    """

    metadata = {"render_modes": ["rgb_array"]}

    def __init__(self, stones=5, names=("player_0", "player_1"), render_mode=None):
        self.possible_agents, self.start, self.render_mode = list(names), stones, render_mode

    def observation_space(self, agent):
        return spaces.Box(0, 9, (1,))

    def action_space(self, agent):
        return spaces.Discrete(2)

    def observe(self, agent):
        return np.float32([self.stones])

    def reset(self, seed=None, options=None):
        self.agents, self.stones = list(self.possible_agents), self.start
        self.agent_selection = self.agents[0]
        self.rewards, self._cumulative_rewards = (dict.fromkeys(self.agents, 0) for _ in "ab")
        self.terminations, self.truncations = (dict.fromkeys(self.agents, False) for _ in "ab")
        self._mask()

    def step(self, action):
        mover = self.agent_selection
        if self.terminations[mover]:
            return self._was_dead_step(action)
        assert self.infos[mover]["action_mask"][action]
        (self.agent_selection,) = set(self.agents) - {mover}
        self.stones -= 1 + action
        won, self._cumulative_rewards[mover] = int(not self.stones), 0
        self.rewards = {mover: won, self.agent_selection: -won - 0.25 * (1 + action)}
        self.terminations = dict.fromkeys(self.agents, bool(won))
        self._mask()
        return self._accumulate_rewards()

    def render(self):
        return np.full((2, 2, 3), self.stones, np.uint8)

    def _mask(self):
        self.infos = {a: {"action_mask": np.int8([1, self.stones > 1])} for a in self.agents}
