"""A PettingZoo game and scripted players whose strengths are known."""

import math

import numpy as np
from gymnasium import spaces


class Race:
    """Each side names a speed from 0 to 4. The odds of a win double with each point of lead.

    The first side gets `edge` points for nothing. With `size`, a side has that many agents, who
    leave one after another; only the first one's speed counts.
    """

    def __init__(self, edge=0, size=1):
        self.possible_agents = [f"{side}_{n}" for side in ("hare", "hound") for n in range(size)]
        self.edge, self.size = edge, size

    def observation_space(self, agent):
        return spaces.Discrete(2)

    def action_space(self, agent):
        return spaces.Discrete(5)

    def reset(self, seed=None, options=None):
        if seed is not None:
            self.rng = np.random.default_rng(seed)
        self.agents, self.left = list(self.possible_agents), self.size
        return dict.fromkeys(self.agents, 0), {a: {"team": a[:2]} for a in self.agents}

    def step(self, actions):
        self.left -= 1
        rewards = dict.fromkeys(actions, 0.0)
        if not self.left:
            odds = 2.0 ** (actions["hare_0"] - actions["hound_0"] + self.edge)
            rewards["hare_0" if self.rng.random() < odds / (1 + odds) else "hound_0"] = 1.0
        over = {agent: agent.endswith(f"_{self.left}") for agent in actions}
        self.agents = [agent for agent in actions if not over[agent]]
        return dict.fromkeys(actions, 1), rewards, over, {}, {}

    def close(self):
        pass


POINT = 400 * math.log10(2)  # of speed, on the ELO scale


class Slow:
    speed = 0

    def act(self, observation, action_mask):
        return self.speed


class Steady(Slow):
    speed = 1


class Fast(Slow):
    speed = 3


class Cheat(Slow):
    speed = 5


class Most:
    def act(self, observation, action_mask):
        return np.flatnonzero(action_mask)[-1]


class Counting:
    """Plays its number of decisions in this episode, which shows any state that is left over."""

    def __init__(self, rng):
        self.decisions = -1

    def act(self, observation, action_mask):
        self.decisions += 1
        return self.decisions
