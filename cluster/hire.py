"""One life of one actor, which may die, freeze or be cut off while we wait for it."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import psutil
import ray
from ray.exceptions import OutOfMemoryError, RayError, RayTaskError

from actors.presence import Whereabouts
from playfleet.core.errors import PlayfleetError

START_SECONDS = 300.0  # importing torch from a cold disk, on a machine full of starting games
TICK_SECONDS = 0.5
IDLE_SECONDS = 1.0
ASK_AFTER = 0.2  # of the time that a call is given; most end sooner, and so need no pulse


class ActorLost(Exception):
    """Its message completes the sentence "The learner ..."; its cause has Ray's details."""

    @property
    def evidence(self) -> dict[str, bytes]:
        return {"ray.txt": str(self.__cause__).encode()} if self.__cause__ else {}


class Unreachable(ActorLost):
    """Not even its pulse comes: the process is frozen, or its node is off or cut off."""


def pending(call: Any) -> "asyncio.Future[Any]":
    future = asyncio.wrap_future(call.future())
    future.add_done_callback(lambda done: done.cancelled() or done.exception())  # or it is logged
    return future


def outcome(future: "asyncio.Future[Any]") -> Any:
    try:
        return future.result()
    except RayTaskError as error:
        if isinstance(error.cause, PlayfleetError):
            raise error.cause from error
        raise
    except OutOfMemoryError as error:
        raise ActorLost("was killed by Ray as the machine ran out of memory") from error
    except RayError as error:
        raise ActorLost("died") from error


class Hire:
    """Time is counted in ticks, so that our own suspension is not held against the actor."""

    def __init__(
        self, actor: Any, place: Whereabouts, nearby: bool, silence: float, thread: str | None
    ) -> None:
        """It is lost after `silence` seconds without a pulse. `nearby` is on our own node.

        A pulse with no `thread` of its own waits for the calls before it, which must be short.
        """
        self.actor, self.place, self._silence = actor, place, silence
        self._pulse = actor.pulse.options(concurrency_group=thread)
        self._process: psutil.Process | None = None
        with suppress(psutil.Error):
            self._process = psutil.Process(place.pid) if nearby else None

    async def answer(self, call: Any, patience: Callable[[], float], starting: bool = False) -> Any:
        """The call's result, unless it makes no progress for `patience()` seconds.

        No pulse is expected of an actor that is `starting`, since imports hold Python's lock.
        """
        future, pulse, beats = pending(call), None, None
        stalled = silent = 0.0
        while not (await asyncio.wait([future], timeout=TICK_SECONDS))[0]:
            stalled, silent = stalled + TICK_SECONDS, silent + TICK_SECONDS
            overdue = ASK_AFTER * min(self._silence, patience())
            if pulse and pulse.done():
                before, beats, pulse, silent = beats, outcome(pulse), None, 0.0
                stalled = stalled if before in (None, beats) else 0.0
            elif not pulse and not starting and silent >= overdue:
                pulse = pending(self._pulse.remote())
            if pulse and silent >= self._silence:
                raise Unreachable(f"did not answer for {silent:g} s")
            if stalled >= patience():
                raise ActorLost(f"made no progress for {stalled:g} s")
        return outcome(future)

    async def idle(self, until: asyncio.Event) -> None:
        """Wait a moment for the event. An actor with nothing to do can be lost too."""
        try:
            await asyncio.wait_for(until.wait(), IDLE_SECONDS)
        except asyncio.TimeoutError:
            await self.answer(self._pulse.remote(), lambda: START_SECONDS)

    def dismiss(self) -> None:
        """Ray takes 5 s to remove a frozen actor, whose port and game would be in the way."""
        with suppress(psutil.Error):
            if self._process:
                self._process.kill()
        ray.kill(self.actor)
