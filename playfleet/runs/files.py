"""Atomic file operations, which leave either the old file or the new one."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from tenacity import Retrying, retry_if_exception_type, stop_after_delay, wait_fixed

from playfleet.system import native

DRAFTS = ".*.draft"  # hidden, so that Parquet readers pass them by

PATIENCE_SECONDS = native.BUSY_FILE_SECONDS
BRIEF_SECONDS = PATIENCE_SECONDS / 50  # for a caller that will try again


def write(path: Path, content: bytes, patience: float = PATIENCE_SECONDS) -> None:
    """Replace a file atomically. One that is held open is tried for `patience` seconds."""
    with draft_of(path) as draft:
        with synced(draft) as file:
            file.write(content)
        move(draft, path, patience)


@contextmanager
def draft_of(path: Path) -> Iterator[Path]:
    """Name a hidden file beside `path`, which is deleted at the end unless it has been moved."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(DRAFTS.replace("*", path.name))
    try:
        yield draft
    finally:
        with suppress(OSError):
            draft.unlink()


@contextmanager
def synced(path: Path) -> Iterator[BinaryIO]:
    """Open a new file, and at the end wait until its content is on the disk."""
    with path.open("wb") as file:
        yield file
        file.flush()
        os.fsync(file.fileno())


def move(source: Path, target: Path, patience: float = PATIENCE_SECONDS) -> None:
    """Replace `target` atomically. One that is held open is tried for `patience` seconds."""
    _retrying(patience)(source.replace, target)


def append(path: Path, content: bytes) -> None:
    """Append all of the content or, as on a full disk, none of it."""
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
    """Read a file, and wait a while if Windows bars it because it is being replaced."""
    return _retrying(PATIENCE_SECONDS)(path.read_bytes)


def delete(path: Path, patience: float = PATIENCE_SECONDS) -> None:
    """Delete a file, if it exists."""
    _retrying(patience)(path.unlink, missing_ok=True)


def delete_folder(path: Path, patience: float = PATIENCE_SECONDS) -> None:
    """Delete a folder and all that is in it."""
    _retrying(patience)(shutil.rmtree, path)


def is_locked(path: Path) -> bool:
    """Whether a `FileLock` holds the file. Trying that lock itself would need write access."""
    try:
        file = _retrying(PATIENCE_SECONDS)(lambda: path.open("rb"))
    except (FileNotFoundError, NotADirectoryError):
        return False
    with file:
        return native.is_locked(file)


def _retrying(seconds: float) -> Retrying:
    return Retrying(
        retry=retry_if_exception_type(PermissionError),
        stop=stop_after_delay(seconds),
        wait=wait_fixed(0.05),
        reraise=True,
    )
