"""Starts an engine so that an exception in its code is an incident, and not the end of the run."""

from collections.abc import Callable
from typing import Any, cast

from playfleet.core.engine import (
    Answer,
    Engine,
    EngineGone,
    EngineState,
    EngineStatus,
    Exchange,
    ExchangeHandler,
)
from playfleet.core.incident import Incident
from playfleet.engines import engine_kind
from playfleet.engines.base import BaseKind
from playfleet.engines.diagnostics.faults import CAUGHT, PASSED_ON, Fault
from playfleet.engines.launch import Launch
from playfleet.engines.stepping import SteppedEngine


def start_engine(launch: Launch) -> Engine:
    """Start the game that the settings name, to step it. Raises EngineGone and PlayfleetError."""
    kind = engine_kind(launch.settings.fleet_settings.engine)
    return cast(Engine, _start_guarded(kind, kind.start, launch))


def connect_game(launch: Launch) -> Any:
    """Like `start_engine`, for the engine's own collector, which need not step the game."""
    kind = engine_kind(launch.settings.fleet_settings.engine)
    return _start_guarded(kind, kind.start_for_training, launch)


def _start_guarded(kind: BaseKind, start: Callable[[Launch], Any], launch: Launch) -> Any:
    try:
        game = start(launch)
    except PASSED_ON:
        raise
    except CAUGHT as error:
        raise EngineGone(Fault.of(error).incident(launch.index, playing=False)) from None
    if kind.reports_own_faults or isinstance(game, SteppedEngine):
        return game
    return GuardedEngine(game, launch.index)


def closing_incident(engine: object) -> Incident | None:
    """Return the incident of a game that raised an exception as it was closed, or None."""
    return engine.closing_incident if isinstance(engine, SteppedEngine | GuardedEngine) else None


class GuardedEngine:
    """Wraps another package's Engine, and handles its exceptions as SteppedEngine does."""

    def __init__(self, engine: Engine, index: int) -> None:
        self._engine, self._index = engine, index
        self._playing = False
        self._gone: EngineGone | None = None
        self.closing_incident: Incident | None = None

    def play(self, handler: ExchangeHandler, seconds: float) -> None:
        """Play, and raise EngineGone for any unforeseen exception that is not the handler's."""
        if self._gone:
            raise self._gone
        tracked = _TrackedHandler(handler)
        try:
            self._engine.play(tracked, seconds)
        except EngineGone as gone:
            self._gone = gone
            raise
        except CAUGHT as error:
            if error is tracked.error or isinstance(error, PASSED_ON):
                raise
            playing = self._playing or tracked.asked
            self._gone = EngineGone(Fault.of(error).incident(self._index, playing))
            raise self._gone from None
        self._playing |= tracked.asked

    def status(self) -> EngineStatus:
        """Return the engine's status. If that fails, the next `play` raises EngineGone."""
        try:
            return self._engine.status()
        except CAUGHT as error:
            incident = Fault.of(error).incident(self._index, self._playing)
            self._gone = self._gone or EngineGone(incident)
            return EngineStatus(EngineState.DOWN)

    def close(self) -> None:
        """Close the engine. An exception in that becomes `closing_incident`."""
        try:
            self._engine.close()
        except CAUGHT as error:
            if not self._gone:
                fault = Fault.of(error).on_closing()
                self.closing_incident = fault.incident(self._index, self._playing)


class _TrackedHandler:
    """Wraps a handler to remember its exception, which must not be blamed on the engine."""

    def __init__(self, handler: ExchangeHandler) -> None:
        self._handler = handler
        self.asked = False  # whether the game has asked for a decision
        self.error: BaseException | None = None

    def observe(self, exchange: Exchange) -> bool:
        self.asked = self.asked or any(reports.deciding for reports in exchange.reports)
        try:
            return self._handler.observe(exchange)
        except CAUGHT as error:
            self.error = error
            raise

    def act(self) -> Answer:
        try:
            return self._handler.act()
        except CAUGHT as error:
            self.error = error
            raise
