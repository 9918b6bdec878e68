"""Findings about what an agent sees."""

from collections.abc import Iterator

import numpy as np

from playfleet.core.arrays import Bools
from playfleet.core.evidence import SensorEvidence
from playfleet.core.specs import SensorSpec
from playfleet.diagnosis.facts import Facts, Remark, listed

LARGE, TINY = 50.0, 1e-3  # a network wants values near 1
LEAST_DRIFT = 3.0
WIDEST_HAND_MADE = 64  # numbers; a wider vector is mostly rays or cells


def constant_observation(facts: Facts) -> Iterator[Remark]:
    """A sensor, or part of one, that never changes."""
    sensors, steps = facts.evidence.sensors, facts.evidence.steps
    is_placeholder = len(sensors) == 1 and sensors[0].spec.shape == (1,)  # as in a bandit
    if is_placeholder or not facts.knows_the_game:
        return
    for sensor in sensors:
        constant, is_image = ~sensor.range.varies, len(sensor.spec.shape) == 3
        if not (is_image or facts.has_seen_both_sides):  # it may tell the agent its side
            continue
        if constant.all():
            what = sensor.name
        elif constant.any() and (_holds_measurements(sensor) or facts.is_stalled):
            what = _part(sensor, constant)
        else:
            continue
        low, high = sensor.range.lowest[constant].min(), sensor.range.highest[constant].max()
        value = f"been {low:g}" if low == high else "never changed"
        cure = "Check that the game fills it in, or remove it."
        if is_image and constant.all():
            cure = "Check that the camera renders: leave out --no-graphics."
        message = f"{what} has {value} in all {steps:,} steps, so it tells the agent nothing."
        yield Remark("constant_observation", f"{message} {cure}", sensor.name)


def unscaled_observation(facts: Facts) -> Iterator[Remark]:
    """A sensor whose values are far from 1, and that no normalizer corrects."""
    for sensor in _not_normalized(facts):
        size = np.maximum(np.abs(sensor.range.lowest), np.abs(sensor.range.highest))
        if (large := sensor.size > LARGE).any():
            columns = large
        elif facts.knows_the_game and sensor.range.varies.any() and size.max() < TINY:
            columns = sensor.range.varies
        else:
            continue
        low, high = sensor.range.lowest[columns].min(), sensor.range.highest[columns].max()
        message = (
            f"{_part(sensor, columns)} ranges from {low:.6g} to {high:.6g}, and a network learns "
            f"best from values between -1 and 1. {_scaling_cure(facts, sensor)}"
        )
        yield Remark("unscaled_observation", message, sensor.name)


def drifting_observation(facts: Facts) -> Iterator[Remark]:
    """A value that moves on from one episode to the next, such as the game's clock."""
    if facts.game_has_changed or facts.settings.self_play:
        return  # another lesson, or the other side, may well begin its episodes elsewhere
    for sensor in _not_normalized(facts):
        if (drifting := np.abs(sensor.drift) > LEAST_DRIFT).any():
            shift = max(sensor.drift, key=abs)
            message = (
                f"{_part(sensor, drifting)} drifts: it now begins an episode {abs(shift):.3g} "
                f"{'higher' if shift > 0 else 'lower'} than it first did, so the agent keeps "
                "meeting new values. Reset it with each episode, or make it relative to the agent."
            )
            yield Remark("drifting_observation", message, sensor.name)


def name_columns(spec: SensorSpec, columns: Bools) -> str:
    """Name some of a sensor's columns: `index 3`, `features 0 and 1` or `channel 2`."""
    words = {2: ("feature", "features"), 3: ("channel", "channels")}
    one, several = words.get(len(spec.shape), ("index", "indices"))
    return listed(np.flatnonzero(columns).tolist(), one, several)


def _holds_measurements(sensor: SensorEvidence) -> bool:
    """Whether it is a short vector of mostly real numbers.

    Flags, one-hot codes, rays and grids have many places that a healthy game never sets.
    """
    is_short_vector = len(sensor.spec.shape) == 1 and len(sensor.range.varies) <= WIDEST_HAND_MADE
    return is_short_vector and sensor.whole[sensor.range.varies].mean() < 0.5


def _not_normalized(facts: Facts) -> list[SensorEvidence]:
    normalizes = facts.can_normalize and facts.settings.network_settings.normalize
    sensors = facts.evidence.sensors
    return [sensor for sensor in sensors if not (normalizes and len(sensor.spec.shape) == 1)]


def _scaling_cure(facts: Facts, sensor: SensorEvidence) -> str:
    if facts.can_normalize and len(sensor.spec.shape) == 1:
        return "Set normalize: true in network_settings for a new run, or scale it in the game."
    return "Scale it in the game."


def _part(sensor: SensorEvidence, columns: Bools) -> str:
    """Name some of a sensor's columns, as the subject of a sentence."""
    return f"{sensor.name}, at {name_columns(sensor.spec, columns)},"
