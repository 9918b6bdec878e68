"""Waiting for an actor that may die or freeze."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import psutil
import ray
from ray.exceptions import OutOfMemoryError, RayError, RayTaskError

from playfleet.core.errors import PlayfleetError

START_SECONDS = 300.0  # importing torch from a cold disk, on a machine full of starting games
GRACE_SECONDS = 10.0  # beyond the hang timeout; a worker may be gathering evidence
_TICK_SECONDS = 0.5


class ActorLost(Exception):
    """Its message completes the sentence "The learner ..."; its cause has Ray's details."""


async def answer(reference: Any, patience: Callable[[], float] | None = None) -> Any:
    """The call's result. Patience is counted in ticks, so our own suspension is not held
    against the actor."""
    future = asyncio.wrap_future(reference.future())
    waited = 0.0
    try:
        while not (await asyncio.wait([future], timeout=_TICK_SECONDS))[0]:
            waited += _TICK_SECONDS
            if patience and waited >= patience():
                raise ActorLost(f"did not answer for {waited:g} s")
        return future.result()
    except RayTaskError as error:
        if isinstance(error.cause, PlayfleetError):
            raise error.cause from error
        raise
    except OutOfMemoryError as error:
        raise ActorLost("was killed by Ray as the machine ran out of memory") from error
    except RayError as error:
        raise ActorLost("died") from error
    finally:
        future.add_done_callback(lambda done: done.cancelled() or done.exception())


def dismiss(actor: Any, process: psutil.Process | None) -> None:
    """Ray takes 5 s to remove a frozen actor, whose port and game would be in the way meanwhile."""
    with suppress(psutil.Error):
        if process:
            process.kill()
    ray.kill(actor)


def process_of(pid: int) -> psutil.Process:
    try:
        return psutil.Process(pid)
    except psutil.Error as error:
        raise ActorLost("died") from error


def evidence_of(lost: ActorLost) -> dict[str, bytes]:
    return {"ray.txt": str(lost.__cause__).encode()} if lost.__cause__ else {}
