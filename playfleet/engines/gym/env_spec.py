"""The data that passes between a worker and its environments."""

import pickle
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from playfleet.core.arrays import Bools, Floats, Observations
from playfleet.core.engine import Exchange, Parameters, Reports
from playfleet.core.picture import Picture
from playfleet.core.specs import BehaviorSpec
from playfleet.settings.schema import RunSettings

Ends = tuple[Floats | None, list[dict[str, float] | None]]
"""The `results` and the `statistics` of Reports whose episodes have ended."""

AgentBatch = tuple[
    int,
    int,
    list[int],
    Observations,
    Floats,
    Bools | None,
    Bools | None,
    Ends | None,
    list[int] | None,
]
"""An agent type's index, the fields of Reports from `team` to `allowed`, Ends and `arenas`."""


@dataclass(frozen=True, slots=True)
class EnvSpec:
    """All that is needed to make an engine's environments, in any process."""

    reference: str
    keywords: dict[str, Any]
    seed: int
    parameters: Parameters
    settings: RunSettings
    renders: bool = False  # the first environment's pictures go with each exchange


def as_exchange(
    batches: list[AgentBatch], specs: list[BehaviorSpec], pictures: Sequence[Picture] = ()
) -> Exchange:
    """Turn batches into an Exchange. They travel as plain tuples, without their specs."""
    exchange = Exchange([], pictures=pictures)
    for each in batches:
        reports = Reports(specs[each[0]], *each[1:7], arenas=each[8])
        if ends := each[7]:
            reports.results, reports.statistics = ends
        exchange.reports.append(reports)
    return exchange


def pack(message: object) -> bytes:
    """Pickle a message between a worker and its host process."""
    return pickle.dumps(message, pickle.HIGHEST_PROTOCOL)
