"""Writes to the terminal on threads of their own, so that a terminal that blocks holds up nothing.

It blocks when a pipe is not read, after Ctrl-S, and on Windows while text is selected.
"""

import queue
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

BACKLOG = 10_000  # writes; later ones are dropped, and the run's log has them all the same
STALL_SECONDS = 3.0  # without one finished write, after which nobody waits for the rest


class Printer:
    """A queue of writes to one stream, and the thread that carries them out."""

    def __init__(self) -> None:
        self._jobs: queue.Queue[Callable[[], object]] = queue.Queue()
        self._thread: threading.Thread | None = None
        self._progress_at = 0.0
        self._failed = False  # the last write did

    def submit(self, job: Callable[[], object], droppable: bool = True) -> None:
        """Queue a write. A `droppable` one is dropped if the queue is full."""
        if not self._thread:
            self._thread = threading.Thread(target=self._work, name="printer", daemon=True)
            self._thread.start()
        if not self._jobs.unfinished_tasks:
            self._progress_at = time.monotonic()
        if self._jobs.qsize() < BACKLOG or not droppable:
            self._jobs.put(job)

    def drain(self) -> bool:
        """Wait for the queue to empty, unless it stalls. Returns whether the last write landed."""
        while self._jobs.unfinished_tasks:
            if time.monotonic() > self._progress_at + STALL_SECONDS:
                return False
            time.sleep(0.005)
        return not self._failed

    def _work(self) -> None:
        while True:
            job, self._failed = self._jobs.get(), True
            with suppress(Exception, SystemExit):  # rich exits on a broken pipe
                job()
                self._failed = False
            self._progress_at = time.monotonic()
            self._jobs.task_done()


class QueuedStream:
    """Stands in for `sys.stdout` or `sys.stderr`, for what libraries and users' classes print."""

    def __init__(self, stream: Any, printer: Printer) -> None:
        self._stream, self._printer = stream, printer

    def write(self, text: str) -> int:
        """Queue the text, and return at once."""
        # In whole lines, as rich's proxy takes a flush for the end of one.
        write = partial(print, text, end="", file=self._stream, flush=text.endswith("\n"))
        self._printer.submit(write)
        return len(text)

    def flush(self) -> None:
        """Do nothing, since every line is flushed."""

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)


# One for each stream, so that an error is still shown where only the other is blocked.
OUT, ERR = Printer(), Printer()


def drain() -> bool:
    """Wait for both streams. Returns False if one is blocked, so that Python could not exit."""
    return all([OUT.drain(), ERR.drain()])
