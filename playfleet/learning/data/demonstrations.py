"""Checks demonstrations against a behavior's spec, and converts them to a `StepTable`."""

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
    """Join the demonstrations that fit `spec` into one table, on torch's default device.

    Actions stay in the game's units. Raises PlayfleetError if none fits.
    """
    recorded = [each.steps_for(spec) for each in demonstrations if not _mismatch(spec, each)]
    if not recorded:
        raise PlayfleetError(
            f"{_mismatch(spec, demonstrations[0])} Record it again with this build, or change "
            "demo_path."
        )
    types = [
        np.result_type(*sensor)
        for sensor in zip(*(steps.observations for steps in recorded), strict=True)
    ]

    def with_common_dtypes(observations: Observations) -> Observations:
        """A camera stays in bytes unless some file has it in floats."""
        return [
            values if values.dtype == dtype else np.divide(values, 255, dtype=dtype)
            for values, dtype in zip(observations, types, strict=True)
        ]

    fragments = [
        replace(
            steps,
            observations=with_common_dtypes(steps.observations),
            bootstrap_observations=with_common_dtypes(steps.bootstrap_observations),
            continuous=steps.continuous.clip(-1, 1),  # a Heuristic() can go where no policy can
            streams=steps.streams * len(recorded) + number,
        )
        for number, steps in enumerate(recorded)
    ]
    device = torch.empty(0).device  # before torch 2.8, get_default_device ignores `with device`
    return StepTable.from_fragment(stitch(fragments), sequence_length, device)


def mismatch_notices(
    spec: BehaviorSpec, settings: BehaviorSettings, demonstrations: Demonstrations
) -> list[str]:
    """Return a notice for each of the behavior's files that `demonstrated_steps` skips."""
    signals = [s for s in settings.reward_signals.values() if isinstance(s, GAILSettings)]
    paths = {block.demo_path for block in [*signals, settings.behavioral_cloning] if block}
    mismatches = (_mismatch(spec, each) for path in sorted(paths) for each in demonstrations[path])
    return [f"{mismatch} Training goes on without it." for mismatch in mismatches if mismatch]


def _mismatch(spec: BehaviorSpec, demonstration: Demonstration) -> str | None:
    """Describe how the shapes differ, if they do. Goals are ignored: old files do not mark them."""
    recorded = demonstration.spec
    shapes = [[sensor.shape for sensor in side.sensors] for side in (spec, recorded)]
    if shapes[0] == shapes[1] and spec.actions == recorded.actions:
        return None
    return (
        f"{spec.name}: the game has {spec.describe()}, and the demonstration "
        f"{demonstration.source} has {recorded.describe()}."
    )
