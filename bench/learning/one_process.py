"""Trains on a task in this process, with no Ray and no engine, so that code can be patched.

The games play with weights that are one update old, which is the most that a real run allows.
"""

from dataclasses import replace
from typing import Any

import numpy as np
from gymnasium import spaces

from bench.learning import games
from bench.learning.curves import Curve
from bench.learning.tasks import BALL, Task
from playfleet.core.fragment import End
from playfleet.core.specs import ActionSpec
from tests.learning.games import spec_of
from tests.learning.harness import Game, Player, start

EVALUATED = 16  # episodes


class _Copies(Game):
    def __init__(self, task: Task, seed: int) -> None:
        super().__init__(task.agents * task.engines, seed)
        self._envs = [games.make(task.game, task.reward_scale) for _ in range(self.agents)]
        self._space, actions = self._envs[0].observation_space, self._envs[0].action_space
        self._seen = np.zeros((self.agents, spaces.flatdim(self._space)), np.float32)
        self._bound = actions.high if isinstance(actions, spaces.Box) else None
        sizes = (0, (int(actions.n),)) if self._bound is None else actions.shape
        self.spec = spec_of(ActionSpec(*sizes), self._seen.shape[1:])

    def begin(self, rows):
        for row in rows:
            self._see(row, self._envs[row].reset(seed=int(self.rng.integers(2**31)))[0])

    def observe(self):
        return [self._seen.copy()]

    def step(self, actions):
        chosen = actions.discrete[:, 0] if self._bound is None else actions.continuous * self._bound
        rewards, ends = np.zeros(self.agents), np.zeros(self.agents)
        for row, env in enumerate(self._envs):
            seen, rewards[row], terminated, truncated, _ = env.step(chosen[row])
            ends[row] = End.TERMINATED if terminated else End.TRUNCATED * truncated
            self._see(row, seen)
        return rewards, ends

    def _see(self, row, seen):
        self._seen[row] = seen if np.ndim(seen) else spaces.flatten(self._space, seen)


class _Ball(Game):
    """The rules of the stand-in player's `ball`. A row is tilts, positions, speeds and height."""

    spec = spec_of(ActionSpec(2), (8,))

    def __init__(self, task: Task, seed: int) -> None:
        super().__init__(task.agents * task.engines, seed)
        self._state = np.zeros((self.agents, 8), np.float32)

    def begin(self, rows):
        if len(rows):
            half_range = [np.radians(10)] * 2 + [1.5] * 2
            self._state[rows] = [0, 0, 0, 0, 0, 0, 3, 0]
            self._state[rows, :4] = self.rng.uniform(-1, 1, (len(rows), 4)) * half_range

    def observe(self):
        return [self._state.copy()]

    def step(self, actions):
        state = self._state
        tilt, position, speed = state[:, 0:2], state[:, 2:4], state[:, 4:6]
        height, fall = state[:, 6], state[:, 7]
        tilt[:] = (tilt + np.radians(2) * actions.continuous).clip(-0.506, 0.506)
        airborne = height > 0
        fall[:] = (fall - 0.981) * airborne
        height[:] = np.maximum(height + 0.1 * fall, 0)
        speed += 0.981 * np.sin(tilt) * ~airborne[:, None]
        position += 0.1 * speed
        dropped = np.abs(position).max(1) > 3
        ends = np.where(dropped, End.TERMINATED, End.TRUNCATED * (self.age >= 1000))
        return np.where(dropped, -1, 0.1), ends


def train(task: Task, seed: int, behavior: dict[str, Any]) -> Curve:
    game = (_Ball if task.game == BALL else _Copies)(task, seed)
    learner, added = start(game.spec, seed=seed, device="cpu", **behavior)
    name, player, curve, steps = game.spec.name, Player(game), Curve(), 0
    exchanges = max(-(-added.update_size // game.agents), added.steps_per_agent)
    acting = learner.weights(name)
    while steps < task.steps and not (task.ends_at and curve.steps_to(task.ends_at)):
        learner.accept(name, player.play(acting, exchanges))
        acting = learner.weights(name)
        learner.update(name)
        for index in range(len(curve.returns), len(player.returns)):
            curve.add(player.ended_at[index], player.returns[index] / task.reward_scale)
        steps += exchanges * game.agents
    judge = Player(type(game)(replace(task, engines=1, agents=EVALUATED), seed + 1))
    final = replace(learner.weights(name), deterministic=True)
    while not set(range(EVALUATED)) <= set(judge.ended):  # each agent's first, long or short
        judge.play(final, 50)
    firsts = [judge.returns[judge.ended.index(agent)] for agent in range(EVALUATED)]
    curve.evaluated = float(np.mean(firsts)) / task.reward_scale
    return curve
