"""Temporary folders that have free space, and that are deleted even if their process is killed.

A process holds a lock in each of its folders. The system frees the lock when the process ends, and
`remove_abandoned` then deletes the folder.
"""

import secrets
import shutil
import tempfile
import time
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from filelock import FileLock

from playfleet.core.errors import PlayfleetError, UsageError
from playfleet.system import native

AMPLE_BYTES = 256 * 2**20
MIN_FREE_BYTES = 16 * 2**20
RELEASE_SECONDS = 5.0  # on Windows a process that was just killed still holds its files

_PREFIX, _LOCK, _DISPOSABLE = "pf-", ".owner", ".disposable"


class Scratch:
    """A temporary folder that only this user can read. As a context it gives its path."""

    def __init__(self, parent: Path | None = None) -> None:
        remove_abandoned()
        self.path = Path(
            tempfile.mkdtemp(prefix=_PREFIX, dir=parent or first_with_space(temp_folders()))
        )
        self._lock = FileLock(self.path / _LOCK, thread_local=False)
        self._lock.acquire()
        (self.path / _DISPOSABLE).touch()  # only now, or it could pass for abandoned

    def __enter__(self) -> Path:
        return self.path

    def __exit__(self, _kind: object, error: BaseException | None, _trace: object) -> None:
        """Delete the folder, unless the error's message refers the user to it."""
        if isinstance(error, PlayfleetError) and str(self.path) in str(error):
            self.keep()
        else:
            self.remove()

    def remove(self) -> None:
        """Delete the folder, retrying for a few seconds while its files are still in use."""
        self._lock.release()
        deadline = time.monotonic() + RELEASE_SECONDS
        while not _delete(self.path) and time.monotonic() < deadline:
            time.sleep(0.05)

    def keep(self) -> None:
        """Keep the folder for the user, so that no later clean-up deletes it."""
        (self.path / _DISPOSABLE).unlink(missing_ok=True)
        self._lock.release()
        with suppress(OSError):
            (self.path / _LOCK).unlink()


def temp_folders() -> list[Path]:
    """List the user's temporary folder, and then the system's others."""
    own = []
    with suppress(OSError):  # not even a few bytes can be written
        own.append(Path(tempfile.gettempdir()))
    return list(dict.fromkeys([*own, *native.other_temp_folders()]))


def first_with_space(folders: Iterable[Path]) -> Path:
    """Return the first folder with ample free space, or else the one with the most.

    Raises UsageError if even that has too little.
    """
    room = {}
    for folder in folders:
        room[folder] = free_bytes(folder) if _is_writable(folder) else 0
        if room[folder] >= AMPLE_BYTES:
            return folder
    if max(room.values(), default=0) < MIN_FREE_BYTES:
        found = ", ".join(f"{folder} has {free / 2**20:.0f} MB" for folder, free in room.items())
        raise UsageError(
            f"No temporary folder has room: {found}. Free {AMPLE_BYTES >> 20} MB, or set TMPDIR to "
            "a folder that has them."
        )
    return max(room, key=room.__getitem__)


def free_bytes(folder: Path) -> int:
    """Return the free space on a folder's disk, or 0 if it cannot be read."""
    try:
        return shutil.disk_usage(folder).free
    except OSError:
        return 0


def remove_abandoned() -> None:
    """Delete the folders of this user's processes that have ended without doing so."""
    for parent in temp_folders():
        with suppress(OSError):
            for marker in list(parent.glob(f"{_PREFIX}*/{_DISPOSABLE}")):
                _remove_if_abandoned(marker.parent)


def _remove_if_abandoned(folder: Path) -> None:
    with suppress(OSError):  # filelock's Timeout is one
        if native.is_ours(folder):
            with FileLock(folder / _LOCK, timeout=0):
                pass
            _delete(folder)


def _is_writable(folder: Path) -> bool:
    """Test by making a folder. `tempfile` would retry for hours where Windows denies it."""
    probe = folder / f"{_PREFIX}{secrets.token_hex(8)}"
    try:
        probe.mkdir()
        probe.rmdir()
    except OSError:
        return False
    return True


def _delete(folder: Path) -> bool:
    """Delete a folder, and return whether it is gone. What is left stays marked for a retry."""
    shutil.rmtree(folder, ignore_errors=True)
    with suppress(OSError):
        (folder / _DISPOSABLE).touch()
    return not folder.exists()
