"""The seam for users' own statistics writers."""

from collections.abc import Mapping
from typing import Any, Protocol


class StatisticsSink(Protocol):
    """Named in `fleet_settings.statistics_sinks`. It runs on the thread that writes the run."""

    def __init__(self, settings: dict[str, Any]) -> None:
        """`settings` is what `playfleet check --json` prints."""

    def write(self, behavior: str, step: int, values: Mapping[str, float]) -> None:
        """One summary, by TensorBoard tag. After a rollback, steps are met again."""

    def close(self) -> None: ...
