"""The game of docs/tutorial.md: two players race for coins. It has one mistake, on purpose."""

import numpy as np
from gymnasium import spaces

SIZE, STEPS = 7, 30
MOVES = np.array([[-1, 0], [1, 0], [0, -1], [0, 1]])  # left, right, up and down
COLORS = {"player_0": (230, 80, 60), "player_1": (60, 130, 230)}


class Coins:
    """Whoever reaches the coin earns 1, and another appears. It has PettingZoo's parallel API."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 8}
    possible_agents = list(COLORS)

    def __init__(self, render_mode=None):
        self.render_mode, self.rng = render_mode, np.random.default_rng()

    def observation_space(self, agent):
        return spaces.Box(-1, 1, (4,))

    def action_space(self, agent):
        return spaces.Discrete(len(MOVES))

    def observe(self, agent):
        """The way to the coin, and the way to the rival."""
        (x, y), (coin_x, coin_y) = self.places[agent], self.coin
        ((rival_x, rival_y),) = (at for other, at in self.places.items() if other != agent)
        way = [coin_x - x, coin_y - coin_y, rival_x - x, rival_y - y]
        return np.float32(way) / SIZE

    def reset(self, seed=None, options=None):
        if seed is not None:
            self.rng = np.random.default_rng(seed)
        self.agents, self.steps = list(self.possible_agents), 0
        self.places = {agent: self.rng.integers(SIZE, size=2) for agent in self.agents}
        self.coin = self.rng.integers(SIZE, size=2)
        return {agent: self.observe(agent) for agent in self.agents}, {}

    def step(self, actions):
        for agent, action in actions.items():
            self.places[agent] = (self.places[agent] + MOVES[action]).clip(0, SIZE - 1)
        rewards = {agent: float((at == self.coin).all()) for agent, at in self.places.items()}
        if any(rewards.values()):
            self.coin = self.rng.integers(SIZE, size=2)
        self.steps += 1
        if self.steps == STEPS:
            self.agents = []
        observations = {agent: self.observe(agent) for agent in actions}
        terminated, truncated = (dict.fromkeys(actions, each) for each in (False, not self.agents))
        return observations, rewards, terminated, truncated, {}

    def render(self):
        board = np.full((SIZE, SIZE, 3), 30, np.uint8)
        board[self.coin[1], self.coin[0]] = (250, 210, 50)
        for agent, (x, y) in self.places.items():
            board[y, x] = COLORS[agent]
        return board.repeat(40, axis=0).repeat(40, axis=1)

    def close(self):
        pass


class Chaser:
    """A scripted player, which walks straight to the coin."""

    def act(self, observation, action_mask=None):
        return int((MOVES @ observation[:2]).argmax())
