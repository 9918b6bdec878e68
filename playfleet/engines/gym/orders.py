"""What a worker and its environments tell each other."""

import pickle
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from playfleet.core.arrays import Bools, Floats, Observations
from playfleet.core.engine import Parameters
from playfleet.core.specs import BehaviorSpec

if TYPE_CHECKING:
    from playfleet.settings.schema import RunSettings

Told = tuple[int, list[int], Observations, Floats, Bools | None, Bools | None]
"""A kind's index, and then the fields of Reports from `ids` on."""


@dataclass(frozen=True, slots=True)
class Orders:
    reference: str
    keywords: dict[str, Any]
    copies: int
    seed: int
    parameters: Parameters
    hang_timeout: float


def as_configured(specs: list[BehaviorSpec], settings: "RunSettings") -> list[BehaviorSpec]:
    """A lone kind of agent takes the config's only behavior."""
    if len(specs) > 1:
        return specs
    return [replace(specs[0], name=settings.sole_behavior(specs[0].name))]


def pack(message: object) -> bytes:
    return pickle.dumps(message, pickle.HIGHEST_PROTOCOL)
