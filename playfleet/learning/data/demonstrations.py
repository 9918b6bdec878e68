"""Recorded play, checked against the behavior and laid out as steps."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch

from playfleet.core.arrays import Observations
from playfleet.core.errors import PlayfleetError
from playfleet.core.fragment import Demonstration
from playfleet.core.learning import Demonstrations
from playfleet.core.specs import BehaviorSpec
from playfleet.learning.data.steps import StepTable, stitch
from playfleet.settings.behavior import BehaviorSettings, GAILSettings


def demonstrated_steps(
    spec: BehaviorSpec, demonstrations: Sequence[Demonstration], sequence_length: int = 1
) -> StepTable:
    """The steps of the files that fit, on torch's default device. Actions keep the game's units."""
    recorded = [each.steps_for(spec) for each in demonstrations if not _misfit(spec, each)]
    if not recorded:
        raise PlayfleetError(
            f"{_misfit(spec, demonstrations[0])} Record it again with this build, or change "
            "demo_path."
        )
    types = [
        np.result_type(*sensor)
        for sensor in zip(*(steps.observations for steps in recorded), strict=True)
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
            streams=steps.streams * len(recorded) + number,
        )
        for number, steps in enumerate(recorded)
    ]
    device = torch.empty(0).device  # before torch 2.8, get_default_device ignores `with device`
    return StepTable.of(stitch(fragments), sequence_length, device)


def left_out(
    spec: BehaviorSpec, settings: BehaviorSettings, demonstrations: Demonstrations
) -> list[str]:
    """A notice for each of the behavior's files that `demonstrated_steps` passes over."""
    signals = [s for s in settings.reward_signals.values() if isinstance(s, GAILSettings)]
    paths = {block.demo_path for block in [*signals, settings.behavioral_cloning] if block}
    misfits = (_misfit(spec, each) for path in sorted(paths) for each in demonstrations[path])
    return [f"{misfit} Training goes on without it." for misfit in misfits if misfit]


def _misfit(spec: BehaviorSpec, demonstration: Demonstration) -> str | None:
    """Which sensors are goals is the game's to say: old recordings do not mark them."""
    recorded = demonstration.spec
    shapes = [[sensor.shape for sensor in side.sensors] for side in (spec, recorded)]
    if shapes[0] == shapes[1] and spec.actions == recorded.actions:
        return None
    return (
        f"{spec.name}: the game has {spec.describe()}, and the demonstration "
        f"{demonstration.source} has {recorded.describe()}."
    )
