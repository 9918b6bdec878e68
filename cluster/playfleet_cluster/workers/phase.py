"""The one state that the driver keeps for each engine."""

from enum import Enum

from playfleet.core.engine import EngineState


class EnginePhase(Enum):
    """Where an engine is between its start and its end. The value is what users are shown."""

    UNPLACED = "waiting for a worker"
    PREPARING = "preparing"  # the build is checked, and copied to the worker's node
    LAUNCHING = "launching"

    # The game runs, and its worker reports which of these holds.
    STARTING = EngineState.STARTING.value
    WAITING_FOR_PLAY = EngineState.AWAITED.value
    PLAYING = EngineState.PLAYING.value
    SILENT = EngineState.SILENT.value

    CLOSING = "closing"  # the leases that are out come back, and then the game is closed
    DOWN = EngineState.DOWN.value  # until it is restarted
    RETIRED = "retired"  # for good, since it has used up its restarts

    @property
    def takes_leases(self) -> bool:
        """Whether the worker may be given another lease."""
        return self in _RUNNING

    @property
    def has_game(self) -> bool:
        """Whether a game may be running, which should be asked to quit at the end."""
        return self.takes_leases or self in (EnginePhase.LAUNCHING, EnginePhase.CLOSING)


_RUNNING = (
    EnginePhase.STARTING,
    EnginePhase.WAITING_FOR_PLAY,
    EnginePhase.PLAYING,
    EnginePhase.SILENT,
)
