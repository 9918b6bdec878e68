"""Tiny games whose own reward teaches nothing, and recordings of experts who win them."""

from dataclasses import replace

import numpy as np

from playfleet.core.fragment import Demonstration, End
from playfleet.core.specs import ActionSpec
from tests.learning import games
from tests.learning.harness import Game, Player, start


class Lock(Game):
    """Ten right keys of three in a row pay 1, and a wrong one starts over. Chance: 1 in 59,049."""

    spec = games.spec_of(ActionSpec(0, (3,)), (11,))
    code = np.array([2, 0, 1, 1, 0, 2, 1, 0, 0, 2])

    def __init__(self, **options):
        super().__init__(**options)
        self.depth = np.zeros(self.agents, np.int64)

    def begin(self, rows):
        self.depth[rows] = 0

    def observe(self):
        return [np.eye(11, dtype=np.float32)[self.depth]]

    def step(self, actions):
        right = actions.discrete[:, 0] == self.code[self.depth]
        self.depth = (self.depth + 1) * right
        opened = self.depth == len(self.code)
        return opened, (opened | ~right) * End.TERMINATED


class Mirror(Game):
    """Aim at half the first sign, and name the second. The best return is 1, and chance -0.3."""

    spec = games.spec_of(ActionSpec(1, (2,)), (2,))

    def begin(self, rows):
        self.signs = self.rng.choice([-1, 1], (self.agents, 2))

    def observe(self):
        return [self.signs.astype(np.float32)]

    def step(self, actions):
        named = actions.discrete[:, 0] == (self.signs[:, 1] > 0)
        return named - 1.5 * np.abs(actions.continuous[:, 0] - self.signs[:, 0] / 2), End.TERMINATED


class Noise(Game):
    """Random observations for any spec, in episodes of three steps."""

    def __init__(self, spec):
        super().__init__(agents=4)
        self.spec = spec

    def observe(self):
        draws = [self.rng.random((self.agents, *sensor.shape)) for sensor in self.spec.sensors]
        return [
            (values * 255 if sensor.dtype == "uint8" else values).astype(sensor.dtype)
            for values, sensor in zip(draws, self.spec.sensors, strict=True)
        ]

    def step(self, actions):
        return 1, (self.age == 3) * End.TERMINATED


def record(game, expert=None, exchanges=12):
    """Demonstrations under the path "demo". `expert` gives a fragment's right actions.

    What is seen must not depend on the actions that the game is sent.
    """
    learner, _ = start(game.spec, network_settings={"vis_encode_type": "fully_connected"})
    steps = Player(game).play(learner.weights(game.spec.name), exchanges)
    steps = replace(steps, **(expert(steps) if expert else {}))
    return {"demo": [Demonstration("expert.demo", game.spec, steps)]}


def aim_demonstrations():
    def expert(steps):
        sign = steps.observations[0][:, :1] - 100
        return {"continuous": sign / 2, "discrete": np.repeat(sign > 0, 2, 1).astype(np.int64)}

    return record(games.Aim(seed=5), expert)


def recall_demonstrations():
    """The expert presses 0 until it is asked, so only memory can tell it the sign."""

    def expert(steps):
        shown = np.roll(steps.observations[0][:, :1], 2)
        return {"discrete": (shown > 0).astype(np.int64)}

    return record(games.Recall(seed=5), expert)


def mirror_demonstrations():
    def expert(steps):
        first, second = np.hsplit(steps.observations[0], 2)
        return {"continuous": first / 2, "discrete": (second > 0).astype(np.int64)}

    return record(Mirror(seed=5), expert)


def walk_demonstrations(goal):
    """The expert walks until it is `goal` away from home. The recorded actions are random."""

    class Guided(games.Walk):
        def step(self, actions):
            towards = ((goal * np.sign(self.position) - self.position) / 0.3).clip(-1, 1)[:, None]
            return super().step(replace(actions, continuous=towards))

    return record(Guided(seed=5))
