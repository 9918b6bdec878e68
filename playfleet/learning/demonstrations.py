"""Recorded play, checked against the behavior and laid out as steps."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch

from playfleet.core.arrays import Observations
from playfleet.core.errors import PlayfleetError
from playfleet.core.fragment import Demonstration
from playfleet.core.specs import BehaviorSpec
from playfleet.learning.steps import Steps, stitch


def demonstrated_steps(
    spec: BehaviorSpec, demonstrations: Sequence[Demonstration], sequence_length: int = 1
) -> Steps:
    """All files' steps, on torch's default device. Continuous actions stay in the game's units."""
    for demonstration in demonstrations:
        _check_fit(spec, demonstration)
    types = [
        np.result_type(*sensor)
        for sensor in zip(*(d.steps.observations for d in demonstrations), strict=True)
    ]

    def alike(observations: Observations) -> Observations:
        """A camera stays in bytes unless some file has it in floats."""
        return [
            values if values.dtype == dtype else np.divide(values, 255, dtype=dtype)
            for values, dtype in zip(observations, types, strict=True)
        ]

    fragments = [
        replace(
            steps,
            observations=alike(steps.observations),
            successors=alike(steps.successors),
            continuous=steps.continuous.clip(-1, 1),  # a Heuristic() can go where no policy can
            streams=steps.streams * len(demonstrations) + number,
        )
        for number, steps in enumerate(d.steps for d in demonstrations)
    ]
    device = torch.empty(0).device  # before torch 2.8, get_default_device ignores `with device`
    return Steps.of(stitch(fragments), sequence_length, device)


def _check_fit(spec: BehaviorSpec, demonstration: Demonstration) -> None:
    """Which sensors are goals is the game's to say: old recordings do not mark them."""
    recorded = demonstration.spec
    shapes = [[sensor.shape for sensor in side.sensors] for side in (spec, recorded)]
    if shapes[0] != shapes[1] or spec.actions != recorded.actions:
        raise PlayfleetError(
            f"{spec.name}: the game has {spec.describe()}, and the demonstration "
            f"{demonstration.source} has {recorded.describe()}. Record it again with this build, "
            "or change demo_path."
        )
