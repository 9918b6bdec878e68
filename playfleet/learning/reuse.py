"""Settles `num_epoch: auto` and `steps_per_update: auto` from the measured speeds."""

import math

from playfleet.core.learning import PlaySpeed
from playfleet.settings.behavior import BehaviorSettings

BUSY_SHARE = 0.7  # of the games' time; the rest is a margin, so that they never wait
TIMED_UPDATES = 3  # the fastest of these counts, since the first also records its gradient step
AGENTS_PER_GRADIENT_STEP = 8  # SAC takes a gradient step for each exchange of this many agents

# By the config's key: the value until it is settled, and the choices from least reuse to most.
_START = {"num_epoch": 6, "steps_per_update": 1.0}
_CHOICES = {"num_epoch": (1, 2, 3, 6, 12), "steps_per_update": (4.0, 2.0, 1.0, 0.5, 0.25)}


def at_the_start(settings: BehaviorSettings) -> float:
    """Return the config's reuse, or the value that `auto` has until it is settled."""
    config = settings.hyperparameters
    return _START[config.reuse_key] if config.reuse is None else config.reuse


def settle(key: str, seconds_per_step: float, play: PlaySpeed) -> float:
    """Choose the most reuse that the learner has time for while the games play.

    `seconds_per_step` is how long it took to learn from one step, at the starting value. The
    choices are far apart, so that similar machines settle on the same one.
    """
    choices: tuple[float, ...] = _CHOICES[key]
    affordable = BUSY_SHARE / (play.steps_per_second * seconds_per_step)  # times the start's work
    if key == "num_epoch":
        return max((n for n in choices if n / _START[key] <= affordable), default=choices[0])
    # However fast a game with few agents is, whoever chose SAC for it wants few steps.
    sparsest = max(n for n in choices if n <= math.ceil(play.agents / AGENTS_PER_GRADIENT_STEP))
    return min([sparsest, *(n for n in choices if _START[key] / n <= affordable)])
