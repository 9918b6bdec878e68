"""What a worker tells the process that holds its environments."""

import pickle
from dataclasses import dataclass
from typing import Any

from playfleet.core.engine import Parameters


@dataclass(frozen=True, slots=True)
class Orders:
    """In a file that only this user can read."""

    port: int
    password: bytes
    reference: str
    keywords: dict[str, Any]
    copies: int
    seed: int
    parameters: Parameters
    hang_timeout: float


def pack(message: object) -> bytes:
    return pickle.dumps(message, pickle.HIGHEST_PROTOCOL)
