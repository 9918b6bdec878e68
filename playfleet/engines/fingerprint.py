"""Noticing that a build has changed on disk, without reading it."""

import hashlib
from contextlib import suppress
from pathlib import Path

_BESIDE = ("*.so", "*.dll", "*.pck", "*/Content/Paks/*")  # the last two: Godot and Unreal
_WRITTEN_BY_THE_GAME = (".log", "_timers.json", ".demo")


def build_fingerprint(path: str | Path) -> str:
    """A digest of the sizes and times of an executable, its libraries and its data."""
    digest = hashlib.sha256()
    for file in sorted(_files(Path(path))):
        with suppress(OSError):  # a build that is being replaced loses files as we look
            if file.is_file() and not file.name.lower().endswith(_WRITTEN_BY_THE_GAME):
                stat = file.stat()
                digest.update(repr((file.name, stat.st_size, stat.st_mtime_ns)).encode())
    return digest.hexdigest()[:16]


def _files(executable: Path) -> list[Path]:
    folder = executable.parent
    if folder.parts[-2:] == ("Contents", "MacOS"):
        return list(folder.parent.rglob("*"))
    data = folder / f"{executable.stem}_Data"
    beside = [file for pattern in _BESIDE for file in folder.glob(pattern)]
    return [executable, *beside, *data.rglob("*")]
