"""The Engine for a game that is stepped on the thread that calls `play`."""

import threading
import time
from typing import Protocol

import numpy as np

from playfleet.core.engine import (
    Actions,
    Answer,
    EngineGone,
    EngineStatus,
    Exchange,
    ExchangeHandler,
    Parameters,
    Reports,
    Sampler,
)
from playfleet.core.incident import Incident, Kind
from playfleet.engines.diagnostics.faults import CAUGHT, Disconnected, Fault, raise_as_incident
from playfleet.engines.launch import Launch
from playfleet.engines.notices import Notices
from playfleet.engines.support.reports import first_allowed, normalize_reports
from playfleet.engines.watch import Watch

__all__ = ["CHECK_INTERVAL", "Disconnected", "Game", "SteppedEngine", "constants", "not_started"]

CHECK_INTERVAL = 0.05


class Game(Protocol):
    """One game's protocol. An exception in it becomes an incident: see `diagnostics.faults`."""

    longest_pause: float | None  # seconds that it waits for an answer; None for ever

    def receive(self) -> Exchange | None:
        """Return the next exchange, or None after about CHECK_INTERVAL. It also connects."""

    def send(self, answer: Answer) -> None:
        """Answer the exchange that was received last."""

    def close(self) -> None:
        """Ask the game to quit, without waiting long."""


class SteppedEngine:
    """Steps a Game. The game's exceptions become incidents, and the handler's are passed on."""

    def __init__(self, game: Game, watch: Watch, notices: Notices) -> None:
        self._game, self._watch, self._notices = game, watch, notices
        self._unanswered: Exchange | None = None
        self._after_gap = False
        self._fault: Exception | None = None  # raised while `_keep_alive` was stepping
        self._lock = threading.Lock()
        self._idle_since = time.monotonic()
        self._closed = threading.Event()
        self.closing_incident: Incident | None = None
        if game.longest_pause is not None:
            pause = game.longest_pause
            threading.Thread(target=self._keep_alive, args=[pause], daemon=True).start()

    def play(self, handler: ExchangeHandler, seconds: float) -> None:
        """Step for about `seconds`, or until the handler declines. Raises EngineGone."""
        with self._lock:
            try:
                if self._fault:
                    raise self._fault
                self._play(handler, time.monotonic() + seconds)
            finally:
                self._idle_since = time.monotonic()

    def status(self) -> EngineStatus:
        """Return the game's state, and the notices that are new since the last call."""
        return self._watch.status(self._notices.take())

    def close(self) -> None:
        """End the game. An exception in that becomes `closing_incident`. Idempotent."""
        with self._lock:
            if not self._closed.is_set():
                self._closed.set()
                try:
                    self._game.close()
                except Disconnected:
                    pass  # it has already quit
                except CAUGHT as error:
                    if not self._watch.down:  # otherwise it follows from the fault that ended it
                        fault = Fault.of(error).on_closing()
                        self.closing_incident = fault.watched_incident(self._watch)
                finally:
                    self._watch.close()

    def _play(self, handler: ExchangeHandler, deadline: float) -> None:
        check_due = time.monotonic() + CHECK_INTERVAL
        while True:
            if self._unanswered is not None:
                self._answer(handler.act())
            exchange = self._receive()
            if exchange is not None:
                exchange.after_gap |= self._after_gap
                self._after_gap = False
                if not handler.observe(exchange):
                    return
            now = time.monotonic()
            if exchange is None or now >= check_due:
                self._watch.check()
                check_due = now + CHECK_INTERVAL
            if now >= deadline:
                return

    def _receive(self) -> Exchange | None:
        try:
            self._unanswered = exchange = self._game.receive()
            if exchange is not None:
                for reports in exchange.reports:
                    normalize_reports(reports, self._notices)
                self._watch.heard(exchange)
        except CAUGHT as error:
            raise_as_incident(error, self._watch)
        return exchange

    def _answer(self, answer: Answer) -> None:
        self._unanswered = None
        self._watch.answered(answer)
        try:
            self._game.send(answer)
        except CAUGHT as error:
            raise_as_incident(error, self._watch)

    def _keep_alive(self, longest_pause: float) -> None:
        """Between calls of `play`, send idle actions before the game would time out."""
        while not self._closed.wait(longest_pause / 20) and not self._fault:
            with self._lock:
                if self._closed.is_set() or time.monotonic() < self._idle_since + longest_pause / 2:
                    continue
                try:
                    if exchange := self._unanswered or self._receive():
                        self._after_gap, self._idle_since = True, time.monotonic()
                        self._answer(
                            Answer([_idle_actions(r) for r in exchange.reports if r.deciding])
                        )
                except Exception as error:
                    self._fault = error


def _idle_actions(reports: Reports) -> Actions:
    """Return the middle of each continuous range, and each branch's first allowed choice."""
    agents, spec = len(reports.ids), reports.spec.actions
    discrete = np.zeros((agents, len(spec.branches)), np.int64)
    if reports.allowed is not None:
        discrete = first_allowed(reports.allowed, spec.branches)
    return Actions(np.zeros((agents, spec.continuous), np.float32), discrete)


def not_started(launch: Launch, predicate: str) -> EngineGone:
    """Make the error for `EngineKind.start` to raise. It reads `Engine N <predicate>`."""
    return EngineGone(Incident(Kind.ENGINE_START, f"Engine {launch.index} {predicate}"))


def constants(parameters: Parameters, notices: Notices) -> dict[str, str]:
    """Format the constant parameters as text, and warn of samplers, which are left out."""
    if samplers := [name for name, value in parameters.items() if isinstance(value, Sampler)]:
        notices.add(
            f"The game keeps its own values for {', '.join(samplers)}: this engine takes no "
            "samplers. Give constants, and draw the values in the game."
        )
    return {name: str(value) for name, value in parameters.items() if name not in samplers}
