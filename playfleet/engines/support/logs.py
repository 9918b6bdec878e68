"""Limits the size of a game's logs, and keeps their start and their end.

A running game has its log open, so the file cannot be replaced. It is truncated, and its start and
end wait in memory until the game has ended. A game that does not append goes on writing at its old
position, which leaves a hole that takes no room.
"""

import os
import stat
import tempfile
import threading
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import IO

from playfleet.system import native

MAX_BYTES = 16 * 2**20
START_BYTES, END_BYTES = 2**18, 2**20
EVIDENCE_BYTES = 2**16
MAX_UNTRUNCATED_BYTES = (
    256 * 2**20
)  # a game whose log cannot be truncated is restarted at this size
OMISSION = b"\n[playfleet has left out a part of this log.]\n"

_MAX_READS = 10


class LiveLog:
    """A log file that a running game writes to, and that is truncated when it grows too large."""

    def __init__(self, path: Path, appended: bool) -> None:
        """`appended` is true if the game is known to write at the file's end."""
        self.path, self._appended = path, appended
        self._start: bytes | None = None  # None until it is first truncated
        self._end = b""  # of what has been truncated
        self._truncated_at = 0
        self._lock = threading.Lock()

    def bound(self) -> int:
        """Truncate the log if it is too large. Returns its size if that fails, and else 0.

        On Windows a game may keep others from writing to its log.
        """
        with self._lock:
            try:
                with self.path.open("rb") as file:
                    taken = native.size_on_disk(file)
            except OSError:
                return 0
            if taken <= MAX_BYTES:
                return 0
            with suppress(OSError):
                if self._appended or _keeps_holes(self.path.parent):
                    self._truncate()
                    return 0
            return taken

    def end(self) -> bytes:
        """Return the last bytes that the game has written, even across a truncation."""
        with self._lock, suppress(OSError), self.path.open("rb") as file:
            return self._read_end(file)[-EVIDENCE_BYTES:]
        return self._end[-EVIDENCE_BYTES:]

    def close(self) -> None:
        """Rewrite the file as its start and its end. Call it once the game has ended."""
        with self._lock, suppress(OSError):
            if self._start is None:
                return shorten(self.path)
            with self.path.open("r+b") as file:
                _rewrite(file, self._start, self._read_end(file))
            self._start, self._end, self._truncated_at = None, b"", 0
        return None

    def _truncate(self) -> None:
        with self.path.open("r+b", buffering=0) as file:
            native.allow_holes(file)
            start = file.read(START_BYTES) if self._start is None else self._start
            for _ in range(_MAX_READS):  # what is written after the last one is lost
                os.utime(self.path)  # which waits for a write that is under way
                end, truncated_at = self._read_end(file), file.tell()
                if truncated_at == os.fstat(file.fileno()).st_size:
                    break
            file.truncate(0)
        self._start, self._end, self._truncated_at = (
            start,
            end,
            0 if self._appended else truncated_at,
        )

    def _read_end(self, file: IO[bytes]) -> bytes:
        size = os.fstat(file.fileno()).st_size
        file.seek(0)
        hole = self._truncated_at if file.read(1) == b"\0" and size >= self._truncated_at else 0
        first = file.seek(max(hole, size - END_BYTES))
        written = file.read(END_BYTES)
        return (self._end + written.lstrip(b"\0"))[-END_BYTES:] if first == hole else written


def end_of(log: Path | None) -> bytes:
    """Return the last bytes of a file that is not being truncated, or none if it is missing."""
    return LiveLog(log, appended=True).end() if log and log.is_file() else b""


def shorten(log: Path) -> None:
    """Cut the middle out of a log that is too large. No process may have it open."""
    with suppress(OSError):
        if log.stat().st_size > MAX_BYTES:
            with log.open("r+b") as file:
                start = file.read(START_BYTES)
                file.seek(-END_BYTES, os.SEEK_END)
                _rewrite(file, start.lstrip(b"\0"), file.read().lstrip(b"\0"))


def bound_own_output() -> None:
    """Truncate this process's stdout and stderr, if they are files and too large.

    Ray sends a worker's output to files, and a game that runs in the worker could fill them.
    """
    for descriptor in (1, 2):
        with suppress(OSError):
            status = os.fstat(descriptor)
            if stat.S_ISREG(status.st_mode) and status.st_size > MAX_BYTES:
                os.ftruncate(descriptor, 0)
                os.lseek(descriptor, 0, os.SEEK_SET)


def _rewrite(file: IO[bytes], start: bytes, end: bytes) -> None:
    file.seek(0)
    file.truncate()
    file.write(start + OMISSION + end)


@cache
def _keeps_holes(folder: Path) -> bool:
    """Whether the file system has sparse files. exFAT, for one, would write out the zeros."""
    with tempfile.TemporaryFile(dir=folder, buffering=0) as probe:
        native.allow_holes(probe)
        probe.seek(END_BYTES)
        probe.write(b"\n")
        return native.size_on_disk(probe) < END_BYTES
