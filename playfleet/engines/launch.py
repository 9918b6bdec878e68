"""The order to start one life of one engine."""

from dataclasses import dataclass
from pathlib import Path

from playfleet.core.engine import Parameters
from playfleet.settings.schema import RunSettings


@dataclass(frozen=True, slots=True)
class Launch:
    settings: RunSettings
    index: int  # which of the fleet's engines
    seed: int
    log_dir: Path  # on the machine that runs the engine
    parameters: Parameters  # they reach the game before its first episode
