"""Environments that the worker steps itself, which makes a small one three times as fast."""

import traceback
from collections.abc import Callable
from contextlib import suppress

from playfleet.core.engine import Answer, BadMessage, EngineGone, Exchange, Reports
from playfleet.core.errors import PlayfleetError
from playfleet.core.incident import Kind
from playfleet.core.specs import BehaviorSpec
from playfleet.engines.gym.orders import Orders, Told, as_configured
from playfleet.engines.gym.worlds import make_world
from playfleet.engines.launch import Launch
from playfleet.engines.watch import Watch


class Inside:
    """An exception is this engine's incident. A segfault or a hang costs the worker."""

    longest_pause: float | None = None

    def __init__(self, launch: Launch, orders: Orders, watch: Watch) -> None:
        self._settings, self._orders, self._watch = launch.settings, orders, watch
        self._specs: list[BehaviorSpec] = []
        self._next: Callable[[], list[Told]] = self._begin
        watch.connected()

    def receive(self) -> Exchange:
        try:
            told = self._next()
        except BadMessage:
            raise
        except (Exception, SystemExit) as error:
            raise self._failure(error) from None
        return Exchange([Reports(self._specs[each[0]], 0, *each[1:]) for each in told])

    def send(self, answer: Answer) -> None:
        self._next = lambda: self._world.obey(answer)

    def close(self) -> None:
        with suppress(Exception, SystemExit):
            self._world.close()

    def _begin(self) -> list[Told]:
        self._world = make_world(self._orders)
        specs = [kind.spaces.spec for kind in self._world.kinds]
        told = self._world.reset()
        self._specs = as_configured(specs, self._settings)
        return told

    def _failure(self, error: BaseException) -> EngineGone:
        kind = Kind.ENGINE_CRASH if self._specs else Kind.ENGINE_START
        name = "" if isinstance(error, PlayfleetError) else f" {type(error).__name__}"
        incident = self._watch.incident(kind, f"raised{name}: {error}")
        incident.evidence["output.txt"] = traceback.format_exc().encode(errors="replace")
        return EngineGone(incident)
