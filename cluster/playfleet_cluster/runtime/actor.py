"""One life of one actor, which may die, freeze or be cut off while we wait for it."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import closing, suppress
from dataclasses import dataclass
from typing import Any

import psutil
import ray
from ray.exceptions import OutOfMemoryError, RayError, RayTaskError

from playfleet.core.errors import PlayfleetError
from playfleet_actors.base import ActorLocation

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
    """Not even its pulse comes: the process is frozen, or holds Python's lock."""


class CutOff(Unreachable):
    """Its node does not answer either."""


@dataclass(frozen=True, slots=True)
class FarNode:
    """Another machine. It is lost once neither it nor its actor answers for `silence` seconds."""

    heartbeat_timeout: float
    answers: Callable[[], Awaitable[bool]]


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


class _NodeWatch:
    """Tells a busy actor from a lost node, by asking the node while the actor is silent."""

    def __init__(self, node: FarNode | None) -> None:
        self._node = node
        self._question: asyncio.Future[bool] | None = None
        self._heard_at = 0.0  # how long the actor had been silent by then

    def tick(self, actor_silent: float) -> None:
        """Raises CutOff once both have been silent for too long."""
        if not self._node:
            return
        if self._question and self._question.done():
            self._heard_at = actor_silent if self._question.result() else self._heard_at
            self._question = None
        silent = actor_silent - self._heard_at
        if silent >= self._node.heartbeat_timeout:
            raise CutOff(f"did not answer for {actor_silent:g} s")
        if not self._question and silent >= 2 * ASK_AFTER * self._node.heartbeat_timeout:
            self._question = asyncio.ensure_future(self._node.answers())

    def close(self) -> None:
        """The actor's silence is over."""
        if self._question:
            self._question.cancel()
        self._question, self._heard_at = None, 0.0


class MonitoredActor:
    """Time is counted in ticks, so that our own suspension is not held against the actor."""

    def __init__(
        self,
        actor: Any,
        location: ActorLocation,
        far: FarNode | None,
        heartbeat_timeout: float,
        thread: str | None,
    ) -> None:
        """It is lost after `silence` seconds without a pulse, or sooner with its `far` node.

        A pulse with no `thread` of its own waits for the calls before it, which must be short.
        """
        self.actor, self.location, self._far, self._heartbeat_timeout = (
            actor,
            location,
            far,
            heartbeat_timeout,
        )
        self._heartbeat = actor.heartbeat.options(concurrency_group=thread)
        self._process: psutil.Process | None = None
        with suppress(psutil.Error):
            self._process = None if far else psutil.Process(location.pid)

    async def wait(
        self, call: Any, progress_timeout: Callable[[], float], starting: bool = False
    ) -> Any:
        """The call's result, unless it makes no progress for `patience()` seconds.

        No pulse is expected of an actor that is `starting`, since imports hold Python's lock.
        """
        future, pulse, beats = pending(call), None, None
        stalled = silent = 0.0
        shortest = (
            min(self._heartbeat_timeout, self._far.heartbeat_timeout)
            if self._far
            else self._heartbeat_timeout
        )
        with closing(_NodeWatch(self._far)) as node:
            while not (await asyncio.wait([future], timeout=TICK_SECONDS))[0]:
                stalled, silent = stalled + TICK_SECONDS, silent + TICK_SECONDS
                if pulse and pulse.done():
                    before, beats, pulse, silent = beats, outcome(pulse), None, 0.0
                    stalled = stalled if before in (None, beats) else 0.0
                    node.close()
                elif not (pulse or starting) and silent >= ASK_AFTER * min(
                    shortest, progress_timeout()
                ):
                    pulse = pending(self._heartbeat.remote())
                if pulse:
                    node.tick(silent)
                if pulse and silent >= self._heartbeat_timeout:
                    raise Unreachable(f"did not answer for {silent:g} s")
                if stalled >= progress_timeout():
                    raise ActorLost(f"made no progress for {stalled:g} s")
        return outcome(future)

    async def idle(self, until: asyncio.Event) -> None:
        """Wait a moment for the event. An actor with nothing to do can be lost too."""
        try:
            await asyncio.wait_for(until.wait(), IDLE_SECONDS)
        except asyncio.TimeoutError:
            await self.wait(self._heartbeat.remote(), lambda: START_SECONDS)

    def kill(self) -> None:
        """Ray takes 5 s to remove a frozen actor, whose port and game would be in the way."""
        with suppress(psutil.Error):
            if self._process:
                self._process.kill()
        ray.kill(self.actor)
