"""Synchronizes the thread of the game's connection with the thread that calls `play`."""

import threading
import time
from collections.abc import Callable

from playfleet.core.engine import Answer, Exchange, ExchangeHandler

_CHECK_INTERVAL = 0.2


class Handoff:
    """Lends the handler to the connection's thread while `play` runs.

    That thread then calls the handler itself, so an exchange needs no switch of threads. Between
    calls of `play`, an exchange waits for the next handler.
    """

    def __init__(self) -> None:
        self._changed = threading.Condition(threading.Lock())  # held while the handler is called
        self._handler: ExchangeHandler | None = None
        self._pending: Exchange | None = None
        self._action_due = False  # the handler has observed, and not yet acted
        self._answer: Answer | None = None
        self._handler_error: BaseException | None = None
        self._end_reason: Exception | None = None

    def serve(self, exchange: Exchange, poll: Callable[[], None]) -> Answer | None:
        """Pass an exchange to the handler, and wait for its answer. None if the engine has ended.

        `poll` is called now and then during the wait.
        """
        with self._changed:
            self._pending = exchange
            self._advance()
        while not (self._answer or self._end_reason):  # only this thread takes an answer away
            with self._changed:
                if self._changed.wait_for(
                    lambda: self._answer or self._end_reason, _CHECK_INTERVAL
                ):
                    break
            poll()
        answer, self._answer = self._answer, None
        return answer

    def play(self, handler: ExchangeHandler, seconds: float, check: Callable[[], None]) -> None:
        """Lend the handler for `seconds`. `check` runs 5 times a second, and raises on a fault."""
        deadline = time.monotonic() + seconds
        try:
            with self._changed:
                self._handler = handler
                self._advance()
                self._changed.notify_all()
            while self._wait(deadline):
                check()
        finally:
            with self._changed:
                self._handler = None
                error, self._handler_error = self._handler_error, None
        if error := error or self._end_reason:
            raise error
        check()

    def end(self, reason: Exception) -> None:
        """Release the connection's thread. From now on `play` raises the first reason given."""
        with self._changed:
            self._end_reason = self._end_reason or reason
            self._handler = None
            self._changed.notify_all()

    def _wait(self, deadline: float) -> bool:
        """Sleep until the next check is due. Returns False if `play` should return."""
        with self._changed:
            if self._handler is not None:
                self._changed.wait(min(_CHECK_INTERVAL, deadline - time.monotonic()))
            return self._handler is not None and time.monotonic() < deadline

    def _advance(self) -> None:
        """Call the handler's `observe` and `act`, as far as they are due and there is a handler."""
        handler = self._handler
        if handler is None or self._end_reason is not None:
            return self._pause()
        try:
            if self._pending is not None:
                exchange, self._pending, self._action_due = self._pending, None, True
                if not handler.observe(exchange):
                    return self._pause()
            if self._action_due:
                self._answer, self._action_due = handler.act(), False
        except BaseException as error:
            self._handler_error = error
            self._pause()
        return None

    def _pause(self) -> None:
        self._handler = None
        self._changed.notify_all()
