"""Paths in the user's home folder, where playfleet caches what belongs to no run."""

import os
import shutil
import time
from contextlib import suppress
from pathlib import Path


def expand_user(text: str | Path) -> Path:
    """Expand a leading `~`. A `~typo` stays as it is, where `Path.expanduser` would raise."""
    return Path(os.path.expanduser(text))  # noqa: PTH111


def cache_folder(purpose: str) -> Path:
    """Return a folder in playfleet's cache.

    It is not under the temporary folder, whose old files the system may delete during a long run.
    """
    root = os.environ.get("PLAYFLEET_CACHE") or Path.home() / ".cache" / "playfleet"
    return Path(root, purpose)


def drop_unused(folder: Path, pattern: str, days: float) -> None:
    """Delete each subfolder whose match of `pattern` has not been touched for that long."""
    for path in list(folder.glob(pattern)):
        with suppress(OSError):
            if path.stat().st_mtime < time.time() - days * 86_400:
                shutil.rmtree(folder / path.relative_to(folder).parts[0])
