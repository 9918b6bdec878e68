"""Tiny games. Each can be won only with one feature, and the best return of each is 1."""

import numpy as np

from playfleet.core.fragment import End
from playfleet.core.specs import ActionSpec, BehaviorSpec, SensorSpec
from tests.learning.harness import Game

CHOICE = ActionSpec(0, (2,))


def spec_of(actions, *shapes):
    sensors = (s if isinstance(s, SensorSpec) else SensorSpec("", s) for s in shapes)
    return BehaviorSpec("Game", tuple(sensors), actions)


def floats(*columns):
    return np.column_stack(columns).astype(np.float32)


class Signed(Game):
    """Each episode draws a `sign`. Naming it pays 1, and missing it -1."""

    def __init__(self, **options):
        super().__init__(**options)
        self.sign = np.ones(self.agents)

    def begin(self, rows):
        self.sign[rows] = self.rng.choice([-1, 1], len(rows))

    def score(self, actions):
        return (2 * actions.discrete[:, 0] - 1) * self.sign

    def step(self, actions):
        return self.score(actions), End.TERMINATED


class Aim(Signed):
    """Aim at half the sign, and name it. The sensor is far from zero, and one action is masked."""

    spec = spec_of(ActionSpec(1, (3, 2)), (2,))

    def observe(self):
        return [floats(100 + self.sign, self.age)]

    def allowed(self):
        return np.tile([True, True, False, True, True], (self.agents, 1))

    def step(self, actions):
        assert (actions.discrete[:, 0] != 2).all()
        miss = np.abs(actions.continuous[:, 0] - self.sign / 2)
        return (self.score(actions) - miss) / 2, np.where(self.age == 2, End.TERMINATED, End.NONE)


class Walk(Game):
    """Only the position after four moves is paid, so value must flow back through time."""

    spec = spec_of(ActionSpec(1), (2,))

    def __init__(self, **options):
        super().__init__(**options)
        self.position = np.zeros(self.agents)

    def begin(self, rows):
        self.position[rows] = self.rng.choice([-1, 1], len(rows))

    def observe(self):
        return [floats(self.position, self.age / 4)]

    def step(self, actions):
        self.position += 0.3 * actions.continuous[:, 0]
        over = self.age == 4
        return over * (1 - np.abs(self.position)), over * End.TERMINATED


class Recall(Signed):
    """The sign is shown at the start, and asked for two steps later."""

    spec = spec_of(CHOICE, (2,))

    def observe(self):
        return [floats(self.sign * (self.age == 0), self.age == 2)]

    def step(self, actions):
        return self.score(actions) * (self.age == 3), (self.age == 3) * End.TERMINATED


class Camera(Signed):
    """The sign is the side of a picture that is lit."""

    spec = spec_of(CHOICE, SensorSpec("camera", (1, 20, 20), "uint8"))

    def observe(self):
        pictures = self.rng.integers(64, size=(self.agents, 1, 20, 20), dtype=np.uint8)
        pictures[self.sign > 0, :, :, :10] = pictures[self.sign < 0, :, :, 10:] = 255
        return [pictures]


class Crowd(Signed):
    """One marked entity shows the sign, anywhere among decoys and padding."""

    spec = spec_of(CHOICE, (1,), (4, 2))

    def observe(self):
        entities = np.zeros((self.agents, 4, 2), np.float32)
        entities[:, :, 1] = self.rng.choice([-1, 0, 1], (self.agents, 4))
        marked = self.rng.integers(4, size=self.agents)
        entities[np.arange(self.agents), marked] = floats(np.ones(self.agents), self.sign)
        return [floats(np.ones(self.agents)), entities]


class Switch(Signed):
    """The goal says which of four values is the sign. A narrow plain layer cannot select it."""

    spec = spec_of(CHOICE, (4,), SensorSpec("goal", (4,), goal=True))

    def observe(self):
        shown = self.rng.choice([-1, 1], (self.agents, 4))
        asked = self.rng.integers(4, size=self.agents)
        shown[np.arange(self.agents), asked] = self.sign
        return [floats(shown), floats(np.eye(4)[asked])]


class Sacrifice(Signed):
    """In each pair the first agent acts once and leaves. Its mate is paid for that, later."""

    spec = spec_of(CHOICE, (3,))

    def __init__(self, **options):
        super().__init__(**options)
        self.first, self.clock = np.arange(self.agents) % 2 == 0, 0
        self.pairs, self.earned = 1 + np.arange(self.agents) // 2, np.zeros(self.agents)
        self.groups, self.won = self.pairs, []

    def observe(self):
        late = np.full(self.agents, self.clock % 2)
        return [floats(self.sign * self.first * (1 - late), self.earned * late, late)]

    def step(self, actions):
        self.clock += 1
        if self.clock % 2:
            self.earned = np.roll(self.score(actions) * self.first, 1)
            self.won += self.earned[~self.first].tolist()
            self.groups = self.pairs * ~self.first  # whoever takes the place is in no group
            return 0, self.first * End.TERMINATED
        self.groups = self.pairs
        return self.earned, End.TERMINATED
