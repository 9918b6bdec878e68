"""Plays numpy games with an OnnxPolicy, and trains a Learner on the fragments."""

from dataclasses import fields

import numpy as np
import torch

from playfleet.core.fragment import End, Fragment
from playfleet.learning.learner import Learner
from playfleet.policy.acting import OnnxPolicy
from playfleet.settings.schema import RunSettings

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


class Game:
    """All agents decide at once. Subclasses set `spec` and write the three methods."""

    spec = None

    def __init__(self, agents=16, seed=0):
        self.agents, self.rng = agents, np.random.default_rng(seed)
        self.age = np.zeros(agents, np.int64)
        self.groups = np.zeros(agents, np.int64)
        self.group_rewards = np.zeros(agents, np.float32)

    def begin(self, rows):
        """Start these agents' episodes."""

    def observe(self):
        """One new array for each sensor."""
        raise NotImplementedError

    def step(self, actions):
        """Return each agent's reward and End. `age` already counts this step."""
        raise NotImplementedError

    def allowed(self):
        return np.ones((self.agents, sum(self.spec.actions.branches)), bool)


class Player:
    """Turns play into fragments, and keeps the returns and lengths of finished episodes."""

    def __init__(self, game):
        self.game, self.rng = game, np.random.default_rng(1)
        self.streams = np.arange(game.agents)
        self.totals, self.memory, self.exchange = np.zeros(game.agents), None, 0
        self.returns, self.lengths, self.ended, self.ended_at = [], [], [], []
        game.begin(np.arange(game.agents))

    def play(self, weights, exchanges):
        policy = OnnxPolicy(weights, self.rng)
        if self.memory is None:
            self.memory = np.zeros((self.game.agents, weights.memory_size), np.float32)
        rows = [self._step(policy) for _ in range(exchanges)]
        rows[-1]["ends"][rows[-1]["ends"] == End.NONE] = End.OPEN

        def column(parts):
            joined = np.stack(parts, 1)
            return joined.reshape(self.game.agents * exchanges, *joined.shape[2:])

        order = np.argsort(column([row["streams"] for row in rows]), kind="stable")
        pieces = order[column([row["ends"] for row in rows])[order] != End.NONE]
        columns = {}
        for field in fields(Fragment):
            parts = [row[field.name] for row in rows]
            kept = pieces if field.name.startswith("bootstrap") else order
            if isinstance(parts[0], list):
                columns[field.name] = [column(sensor)[kept] for sensor in zip(*parts, strict=True)]
            else:
                columns[field.name] = column(parts)[kept]
        return Fragment(**columns)

    def _step(self, policy):
        game, same = self.game, np.ones(self.game.agents, np.int64)
        observations, allowed, ages = game.observe(), game.allowed(), game.age.copy()
        groups = game.groups.copy()
        decisions = policy.act(observations, allowed, self.memory)
        game.age += 1
        rewards, ends = game.step(decisions.actions)
        ends = (ends * same).astype(np.uint8)
        row = {
            "observations": observations,
            "bootstrap_observations": game.observe(),
            "continuous": decisions.continuous,
            "discrete": decisions.discrete,
            "log_probs": decisions.log_probs,
            "action_mask": allowed,
            "bootstrap_action_mask": game.allowed() | (ends != End.NONE)[:, None],
            "memory": self.memory,
            "rewards": (rewards * same).astype(np.float32),
            "group_rewards": game.group_rewards.astype(np.float32),
            "ends": ends,
            "streams": self.streams.copy(),
            "timesteps": ages,
            "exchanges": self.exchange * same,
            "teams": 0 * same,
            "groups": groups,
            "versions": policy.weights.version * same,
        }
        self.exchange += 1
        self.totals += row["rewards"] + row["group_rewards"]
        self.memory = decisions.memory.copy()
        over = np.flatnonzero(ends != End.NONE)
        self.returns += self.totals[over].tolist()
        self.ended += over.tolist()
        self.ended_at += [self.exchange * game.agents] * len(over)
        self.lengths += game.age[over].tolist()
        self.streams[over] = self.streams.max() + 1 + np.arange(len(over))
        self.totals[over], self.memory[over], game.age[over] = 0, 0, 0
        game.begin(over)
        return row


def run_settings(seed=0, **behavior):
    return RunSettings.model_validate(
        {"default_settings": behavior, "env_settings": {"seed": seed}}
    )


def start(spec, initial=None, demonstrations=None, seed=0, device=DEVICE, **behavior):
    """A Learner that has taken on `spec`, and its answer. Keywords are the behavior's settings."""
    learner = Learner(run_settings(seed, **behavior), device, lambda: None)
    return learner, learner.add(spec, initial, demonstrations or {})


def algorithm_of(learner, spec):
    return learner._behaviors[spec.name].algorithm


def train(game, demonstrations=None, seed=0, **behavior):
    """Train to `max_steps` on steps that are one update old. Returns the Learner and Player."""
    learner, joined = start(game.spec, None, demonstrations, seed, **behavior)
    name, player, steps = game.spec.name, Player(game), 0
    acting = learner.weights(name)
    while steps < behavior["max_steps"]:
        for _ in range(2):
            learner.accept(name, player.play(acting, -(-joined.update_size // (2 * game.agents))))
        acting = learner.weights(name)
        updated = learner.update(name)
        assert updated.rejected is None, updated.rejected
        steps = updated.steps
    return learner, player


def final_return(game, **behavior):
    """The mean return of the last 100 episodes of a training run."""
    return np.mean(train(game, **behavior)[1].returns[-100:])
