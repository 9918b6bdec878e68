"""The data that passes between a worker and its environments."""

import pickle
from dataclasses import dataclass
from typing import Any

from playfleet.core.arrays import Bools, Floats, Observations
from playfleet.core.engine import Exchange, Parameters, Reports
from playfleet.core.specs import BehaviorSpec
from playfleet.settings.schema import RunSettings

AgentBatch = tuple[
    int, int, list[int], Observations, Floats, Bools | None, Bools | None, Floats | None
]
"""An agent type's index, the fields of Reports from `team` to `allowed`, and its `results`."""


@dataclass(frozen=True, slots=True)
class EnvSpec:
    """All that is needed to make an engine's environments, in any process."""

    reference: str
    keywords: dict[str, Any]
    seed: int
    parameters: Parameters
    settings: RunSettings


def as_exchange(batches: list[AgentBatch], specs: list[BehaviorSpec]) -> Exchange:
    """Turn batches into an Exchange. They travel as plain tuples, without their specs."""
    return Exchange([Reports(specs[each[0]], *each[1:7], results=each[7]) for each in batches])


def pack(message: object) -> bytes:
    """Pickle a message between a worker and its host process."""
    return pickle.dumps(message, pickle.HIGHEST_PROTOCOL)
