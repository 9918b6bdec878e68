"""A game in which an agent walks to a target, and the mistakes that can be planted in it."""

from typing import NamedTuple

import numpy as np

from playfleet.core.fragment import End
from playfleet.core.specs import ActionSpec, BehaviorSpec, SensorSpec
from tests.learning.harness import Game


class Mistake(NamedTuple):
    kind: str  # of the finding that it must give
    names: str = ""  # what the message must say
    settings: dict = {}  # where the mistake is in the config
    steps: int = 24_000


MISTAKES = {
    "unset-target": Mistake("constant_observation", "('to_target') has been 0"),
    "unset-axis": Mistake("constant_observation", "('to_target'), at index 1,"),
    "centimetres": Mistake("unscaled_observation", "('position'), at indices 0 and 1,"),
    "game-clock": Mistake("drifting_observation", "('time'), at index 0,"),
    "paid-for-throttle": Mistake("saturated_actions", " 2 is at one of its bounds", steps=40_000),
    "forgotten-reward": Mistake("no_reward"),
    "unwired-actions": Mistake("constant_reward", "return -0.4,"),
    "tiny-target": Mistake("sparse_reward"),
    "short-sight": Mistake(
        "long_episodes", "gamma 0.5 ", {"reward_signals": {"extrinsic": {"gamma": 0.5}}}
    ),
    "short-episodes": Mistake("timeouts", "after 2 steps"),
    "paid-for-approach": Mistake("reward_hacking", "uccess", steps=80_000),
    "target-lost-later": Mistake("collapse", "RUN@best", steps=40_000),
    "others-reward": Mistake("unexplained_returns"),
    "wrong-mask": Mistake("unused_choice", "branch 0 has not taken choice 3 "),
    "costly-moves": Mistake("entropy_collapse", "entropy", steps=40_000),
}


def settings_for(mistake):
    found = MISTAKES.get(mistake, Mistake(""))
    tuning = {"buffer_size": 1024, "batch_size": 256, "learning_rate": 3e-3}
    tuning["learning_rate_schedule"] = "constant"
    common = {"max_steps": found.steps, "network_settings": {"hidden_units": 32}}
    return common | found.settings | {"hyperparameters": tuning}


class Seek(Game):
    """Each step earns the distance gained, less 0.01, and reaching the target earns 1."""

    MOVES = np.array([(1, 0), (-1, 0), (0, 1), (0, -1), (0, 0)])

    def __init__(self, mistake="", agents=32, seed=0, steps_per_tick=None):
        super().__init__(agents, seed)
        self.mistake, self.ticks, self._steps_per_tick = mistake, 0, steps_per_tick or agents
        actions = ActionSpec(3 if mistake == "paid-for-throttle" else 2)
        if mistake in ("wrong-mask", "costly-moves"):
            actions = ActionSpec(0, (5,))
        sensors = {"position": 2, "time": 1, "to_target": 2}
        self.spec = BehaviorSpec(
            "Seek", tuple(SensorSpec(k, (n,)) for k, n in sensors.items()), actions
        )
        self.limit = {"short-episodes": 2, "paid-for-approach": 80}.get(mistake, 40)
        self.position, self.target = np.zeros((2, agents, 2))
        self._first_gains = np.zeros(agents)
        self.outcomes = []  # of each ended episode: whether it reached the target

    def begin(self, rows):
        self.position[rows], self.target[rows] = self.rng.uniform(-1, 1, (2, len(rows), 2))
        if self.mistake in ("short-episodes", "unwired-actions"):
            self.target[rows] = -np.sign(self.position[rows])  # out of reach

    def observe(self):
        position, to_target = self.position, self.target - self.position
        time = self.age[:, None] / self.limit
        match self.mistake:
            case "unset-target":
                to_target = 0 * position
            case "unset-axis":
                to_target = to_target * [1, 0]
            case "centimetres":
                position = 5000 * position + 20_000
            case "game-clock":
                time = np.full_like(time, 0.02 * self.ticks)
            case "target-lost-later" if self.ticks * self._steps_per_tick > 24_000:
                to_target = self.rng.uniform(-1, 1, position.shape)
        return [(values + 0).astype(np.float32) for values in (position, time, to_target)]

    def allowed(self):
        allowed = super().allowed()
        allowed[:, 3:4] &= self.mistake != "wrong-mask"
        return allowed

    def step(self, actions):
        self.ticks += 1
        before = np.linalg.norm(self.target - self.position, axis=1)
        self.position[:] = (self.position + 0.1 * self._move(actions)).clip(-1, 1)
        after = np.linalg.norm(self.target - self.position, axis=1)
        reached = after < (0.015 if self.mistake == "tiny-target" else 0.15)
        ends = np.where(reached, End.TERMINATED, End.TRUNCATED * (self.age >= self.limit))
        self.outcomes += reached[ends != End.NONE].tolist()
        return self._rewards(before - after, reached, actions), ends

    def _move(self, actions):
        if self.spec.actions.branches:
            return self.MOVES[actions.discrete[:, 0]]
        return actions.continuous[:, :2] * (self.mistake != "unwired-actions")

    def _rewards(self, gained, reached, actions):
        match self.mistake:
            case "forgotten-reward":
                return 0 * gained
            case "tiny-target":
                return 1.0 * reached
            case "short-sight":  # it is paid, but much later than gamma can see
                self._first_gains = np.where(self.age == 1, gained, self._first_gains)
                return (self.age >= self.limit) * self._first_gains
            case "short-episodes":
                return reached - 0.01 * np.linalg.norm(self.target - self.position, axis=1)
            case "paid-for-approach":
                return 10 * gained.clip(min=0) - 0.01 + reached
            case "paid-for-throttle":
                return gained + 0.5 * actions.continuous[:, 2]
            case "costly-moves":
                return reached - 0.1 * (actions.discrete[:, 0] < 4)
            case "others-reward":
                return self.rng.normal(size=self.agents)
        return gained - 0.01 + reached
