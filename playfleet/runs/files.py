"""Writes that leave either the old file or the new one, whatever interrupts them."""

import os
import shutil
import sys
from contextlib import suppress
from pathlib import Path

from tenacity import Retrying, retry_if_exception_type, stop_after_delay, wait_fixed

DRAFTS = ".*.draft"  # hidden, so that Parquet readers pass them by

# Windows refuses a file to all others while it is replaced, or a viewer or scanner holds it open.
_patiently = Retrying(
    retry=retry_if_exception_type(PermissionError),
    stop=stop_after_delay(10 if sys.platform == "win32" else 0),
    wait=wait_fixed(0.05),
    reraise=True,
)


def write(path: Path, content: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(DRAFTS.replace("*", path.name))
    try:
        with draft.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        _patiently(draft.replace, path)
    except OSError:
        with suppress(OSError):
            draft.unlink()
        raise


def read(path: Path) -> bytes:
    return _patiently(path.read_bytes)


def delete(path: Path) -> None:
    _patiently(path.unlink, missing_ok=True)


def delete_folder(path: Path) -> None:
    _patiently(shutil.rmtree, path)
