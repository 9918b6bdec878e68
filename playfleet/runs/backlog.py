"""Writes and deletions that wait, while the disk is full or another program holds their file."""

import time
from contextlib import suppress
from pathlib import Path

from playfleet.runs import files


class Backlog:
    """Keeps file changes that failed, and tries them again.

    A later change to the same file takes an earlier one's place.
    """

    def __init__(self) -> None:
        self._writes: dict[Path, bytes] = {}
        self._deletions: dict[Path, tuple[int, int]] = {}  # with the identity of the file

    def write(self, path: Path, content: bytes) -> OSError | None:
        """Write a file now or later. Returns the error that makes it wait, if any."""
        self._deletions.pop(path, None)
        self._writes[path] = content
        return self._try(path, files.BRIEF_SECONDS)

    def delete(self, path: Path) -> OSError | None:
        """Delete a file now or later, unless it has been written anew by then."""
        self._writes.pop(path, None)
        with suppress(FileNotFoundError):
            self._deletions[path] = _identity(path)
            return self._try(path, 0)
        return None

    def cancel(self, path: Path) -> None:
        """Drop any change to this file that is waiting."""
        self._writes.pop(path, None)
        self._deletions.pop(path, None)

    def unwritten(self) -> list[Path]:
        """The files whose writes are waiting."""
        return list(self._writes)

    def retry(self, patience: float = 0) -> dict[Path, OSError]:
        """Try all changes again, deletions first. Returns what still fails after `patience` s."""
        deadline = time.monotonic() + patience
        return {
            path: error
            for path in [*self._deletions, *self._writes]
            if (error := self._try(path, max(deadline - time.monotonic(), 0)))
        }

    def _try(self, path: Path, patience: float) -> OSError | None:
        try:
            if path in self._writes:
                files.write(path, self._writes[path], patience)
            elif path.exists() and _identity(path) == self._deletions[path]:
                files.delete(path, patience)
        except OSError as error:
            return error
        self.cancel(path)
        return None


def _identity(path: Path) -> tuple[int, int]:
    status = path.lstat()
    return status.st_ino, status.st_mtime_ns
