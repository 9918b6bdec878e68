"""Hover: each drone fights gravity to stay on a beacon that drifts about the room."""

import numpy as np

from playfleet.core.arrays import Floats

EPISODE_STEPS = 100  # each earns up to 1
TICK = 0.1  # seconds in a step

_THRUST = 8.0
_GRAVITY = np.array([0.0, -1.5])
_DRAG = 0.85
_BEACON_SPEED = 0.25


class Hover:
    """Drones in a room from -1 to 1 on both axes. All their episodes begin and end together."""

    def __init__(self, drones: int, seed: int) -> None:
        self._random = np.random.default_rng(seed)
        self._shape = (drones, 2)
        self.reset()

    def reset(self) -> None:
        """Put the drones and their beacons at random places."""
        self.steps = 0
        self._position = self._random.uniform(-1, 1, self._shape)
        self._velocity = np.zeros(self._shape)
        self._beacon = self._random.uniform(-0.8, 0.8, self._shape)
        self._drift = self._random.uniform(-_BEACON_SPEED, _BEACON_SPEED, self._shape)

    def observe(self) -> Floats:
        """Return [drone, 6]: the offset to the beacon, the drone's velocity, and the beacon's."""
        way = self._beacon - self._position
        return np.hstack([way, self._velocity, self._drift]).astype(np.float32)

    def places(self) -> Floats:
        """Return [drone, 4]: where the drone is, and its beacon."""
        return np.hstack([self._position, self._beacon]).astype(np.float32)

    def step(self, thrust: Floats) -> Floats:
        """Apply [drone, 2] thrusts, and return rewards: 1 on the beacon, and 0.1 at 0.6 away."""
        self.steps += 1
        self._velocity = _DRAG * self._velocity + TICK * (_THRUST * thrust.clip(-1, 1) + _GRAVITY)
        self._position += TICK * self._velocity
        self._velocity[abs(self._position) > 1] = 0
        self._position = self._position.clip(-1, 1)
        self._beacon += TICK * self._drift
        self._drift[abs(self._beacon) > 0.8] *= -1
        squared_distance = np.square(self._beacon - self._position).sum(axis=1)
        rewards: Floats = (1 / (1 + 25 * squared_distance)).astype(np.float32)
        return rewards
