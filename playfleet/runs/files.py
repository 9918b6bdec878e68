"""Writes that leave either the old file or the new one, whatever interrupts them."""

import os
import shutil
import sys
from contextlib import suppress
from pathlib import Path

from tenacity import Retrying, retry_if_exception_type, stop_after_delay, wait_fixed

DRAFTS = ".*.draft"  # hidden, so that Parquet readers pass them by

# Windows refuses a file to all others while it is replaced, or a viewer or scanner holds it open.
PATIENCE_SECONDS = 10.0 if sys.platform == "win32" else 0.0
BRIEF_SECONDS = PATIENCE_SECONDS / 50  # for a caller that will try again


def write(path: Path, content: bytes, patience: float = PATIENCE_SECONDS) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(DRAFTS.replace("*", path.name))
    try:
        with draft.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        _retrying(patience)(draft.replace, path)
    except OSError:
        with suppress(OSError):
            draft.unlink()
        raise


def append(path: Path, content: bytes) -> None:
    """Add all of it or, as on a full disk, none."""
    with path.open("ab", buffering=0) as file:
        before, rest = file.seek(0, os.SEEK_END), memoryview(content)
        try:
            while rest:
                rest = rest[file.write(rest) :]
            os.fsync(file.fileno())
        except OSError:
            file.truncate(before)
            raise


def read(path: Path) -> bytes:
    return _retrying(PATIENCE_SECONDS)(path.read_bytes)


def delete(path: Path, patience: float = PATIENCE_SECONDS) -> None:
    _retrying(patience)(path.unlink, missing_ok=True)


def delete_folder(path: Path, patience: float = PATIENCE_SECONDS) -> None:
    _retrying(patience)(shutil.rmtree, path)


def is_locked(path: Path) -> bool:
    """Whether a `FileLock` holds the file. Trying that lock itself would need write access."""
    try:
        file = _retrying(PATIENCE_SECONDS)(path.open, "rb")
    except (FileNotFoundError, NotADirectoryError):
        return False
    with file:
        try:
            if sys.platform == "win32":
                import msvcrt

                msvcrt.locking(file.fileno(), msvcrt.LK_NBLCK, 1)
                msvcrt.locking(file.fileno(), msvcrt.LK_UNLCK, 1)
            else:
                import fcntl

                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except OSError:
            return True
    return False


def _retrying(seconds: float) -> Retrying:
    return Retrying(
        retry=retry_if_exception_type(PermissionError),
        stop=stop_after_delay(seconds),
        wait=wait_fixed(0.05),
        reraise=True,
    )
