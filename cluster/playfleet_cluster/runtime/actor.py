"""Waiting for a Ray actor that may die, freeze or lose its node meanwhile."""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from contextlib import closing, suppress
from dataclasses import dataclass
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

import psutil
import ray
from ray.exceptions import OutOfMemoryError, RayError, RayTaskError

from playfleet.core.errors import PlayfleetError
from playfleet_actors.base import ActorLocation

START_SECONDS = 300.0  # importing torch from a cold disk, on a machine full of starting games
POLL_SECONDS = 0.5
IDLE_SECONDS = 1.0
HEARTBEAT_AFTER = 0.2  # of a call's timeout; most calls end sooner, and so need no heartbeat


class ActorLost(Exception):
    """An actor has died or stalled. The message follows the actor's name, as in "died"."""

    @property
    def died(self) -> bool:
        """Whether Ray has reported its death. Otherwise it has only timed out."""
        return self.__cause__ is not None

    @property
    def evidence(self) -> dict[str, bytes]:
        """Files for the incident's folder, with Ray's account if there is one."""
        return {"ray.txt": str(self.__cause__).encode()} if self.died else {}


class Unreachable(ActorLost):
    """An actor's heartbeat has timed out: its process is frozen, or holds the GIL."""


class NodeLost(Unreachable):
    """Neither the actor nor its node answers."""


@dataclass(frozen=True, slots=True)
class RemoteNode:
    """Another machine. It is lost once it and its actor have been silent for `timeout` seconds."""

    host: str
    timeout: float
    answers: Callable[[], Awaitable[bool]]


class _Inbox:
    """Brings answers from Ray's thread to an event loop, which it wakes once for all that wait."""

    def __init__(self) -> None:
        self._answers: deque[tuple[asyncio.Future[Any], Future[Any]]] = deque()
        self._is_due = False

    def put(self, future: "asyncio.Future[Any]", answer: "Future[Any]") -> None:
        self._answers.append((future, answer))
        if not self._is_due:
            self._is_due = True
            with suppress(RuntimeError):  # the loop is closed, so nobody waits
                future.get_loop().call_soon_threadsafe(self._hand_over)

    def _hand_over(self) -> None:
        self._is_due = False
        for _ in range(len(self._answers)):
            future, answer = self._answers.popleft()
            if future.done():
                continue
            if error := answer.exception():
                future.set_exception(error)
                future.exception()  # or it is logged, if nobody waits any more
            else:
                future.set_result(answer.result())


_inboxes: "WeakKeyDictionary[asyncio.AbstractEventLoop, _Inbox]" = WeakKeyDictionary()


def as_future(call: Any) -> "asyncio.Future[Any]":
    """Wrap a Ray call's reference for asyncio."""
    loop = asyncio.get_running_loop()
    inbox, future = _inboxes.get(loop) or _inboxes.setdefault(loop, _Inbox()), loop.create_future()
    call.future().add_done_callback(partial(inbox.put, future))
    return future


def result_of(future: "asyncio.Future[Any]") -> Any:
    """Return a finished call's result. Raises the actor's own error, or ActorLost if it died."""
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


async def _is_done_within(future: "asyncio.Future[Any]", seconds: float) -> bool:
    """`asyncio.wait` for a single future, without the sets that it builds."""
    loop = future.get_loop()
    woken = loop.create_future()

    def wake(_: object = None) -> None:
        if not woken.done():
            woken.set_result(None)

    timer = loop.call_later(seconds, wake)
    future.add_done_callback(wake)
    try:
        await woken
    finally:
        timer.cancel()
        future.remove_done_callback(wake)
    return future.done()


class _NodeWatch:
    """Tells a busy actor from a lost node, by asking the node while the actor is silent."""

    def __init__(self, node: RemoteNode | None) -> None:
        self._node = node
        self._question: asyncio.Future[bool] | None = None
        self._heard_at = 0.0  # how long the actor had been silent by then

    def poll(self, actor_silent: float) -> None:
        """Raise NodeLost once both have been silent for too long."""
        if not self._node:
            return
        if self._question and self._question.done():
            self._heard_at = actor_silent if self._question.result() else self._heard_at
            self._question = None
        silent = actor_silent - self._heard_at
        if silent >= self._node.timeout:
            raise NodeLost(f"did not answer for {actor_silent:g} s from {self._node.host}")
        if not self._question and silent >= 2 * HEARTBEAT_AFTER * self._node.timeout:
            self._question = asyncio.ensure_future(self._node.answers())

    def close(self) -> None:
        """Start again, because the actor's silence is over."""
        if self._question:
            self._question.cancel()
        self._question, self._heard_at = None, 0.0


class MonitoredActor:
    """An actor handle with a heartbeat.

    Timeouts count polls, not wall time, so a driver that is suspended does not fail its actors.
    """

    def __init__(
        self,
        actor: Any,
        location: ActorLocation,
        node: RemoteNode | None,
        heartbeat_timeout: float,
        heartbeat_thread: str | None,
    ) -> None:
        """`node` is None on the driver's own machine.

        A heartbeat with no thread of its own waits for the calls before it, which must be short.
        """
        self.actor, self.location = actor, location
        self._node, self._heartbeat_timeout = node, heartbeat_timeout
        self._heartbeat = actor.heartbeat.options(concurrency_group=heartbeat_thread)
        self._process: psutil.Process | None = None
        with suppress(psutil.Error):
            self._process = None if node else psutil.Process(location.pid)

    async def wait(
        self,
        call: Any,
        progress_timeout: Callable[[], float],
        starting: bool = False,
        quiet: float = 0.0,
    ) -> Any:
        """Return a call's result. Raises ActorLost if the heartbeat or the progress times out.

        No heartbeat is expected of an actor that is `starting`, since imports hold the GIL. The
        timeouts begin after `quiet` seconds, in which the wait costs nothing.
        """
        future, heartbeat, progress = as_future(call), None, None
        if await _is_done_within(future, quiet + POLL_SECONDS):
            return result_of(future)
        stalled = silent = 0.0
        shortest = min(self._heartbeat_timeout, self._node.timeout if self._node else float("inf"))
        with closing(_NodeWatch(self._node)) as node:
            while not future.done():
                stalled, silent = stalled + POLL_SECONDS, silent + POLL_SECONDS
                overdue = silent >= HEARTBEAT_AFTER * min(shortest, progress_timeout())
                if heartbeat and heartbeat.done():
                    before, progress, heartbeat, silent = progress, result_of(heartbeat), None, 0.0
                    if before not in (None, progress):
                        stalled = 0.0
                    node.close()
                elif overdue and not heartbeat and not starting:
                    heartbeat = as_future(self._heartbeat.remote())
                if heartbeat:
                    node.poll(silent)
                if heartbeat and silent >= self._heartbeat_timeout:
                    raise Unreachable(f"did not answer for {silent:g} s")
                if stalled >= progress_timeout():
                    raise ActorLost(f"made no progress for {stalled:g} s")
                await _is_done_within(future, POLL_SECONDS)
        return result_of(future)

    async def idle(self, until: asyncio.Event, quiet: float = 0.0) -> None:
        """Wait a moment for the event, or else check the heartbeat: an idle actor can die too."""
        try:
            await asyncio.wait_for(until.wait(), quiet + IDLE_SECONDS)
        except asyncio.TimeoutError:
            await self.wait(self._heartbeat.remote(), lambda: START_SECONDS)

    def kill(self) -> None:
        """End the actor, and at once if it is on this machine.

        Ray takes 5 s to remove a frozen actor, whose port and game would be in the way.
        """
        with suppress(psutil.Error):
            if self._process:
                self._process.kill()
        ray.kill(self.actor)
