"""Telling builds apart: at a glance, to notice a change on disk, and by their content."""

import hashlib
import os
from contextlib import suppress
from pathlib import Path

_BESIDE = ("*.so", "*.dll", "*.pck", "*/Content/Paks/*", "*/Binaries/*/*")
_IN_A_GODOT_PROJECT = ("**/*.gd", "**/*.cs", "**/*.tscn", "**/*.tres")
_WRITTEN_BY_THE_GAME = (".log", "_timers.json", ".demo")


def build_fingerprint(path: str | Path) -> str:
    """A digest of the sizes and times of an executable, its libraries and its data."""
    digest = hashlib.sha256()
    for file in _files(Path(path)):
        with suppress(OSError):  # a build that is being replaced loses files as we look
            stat = file.stat()
            digest.update(repr((file.name, stat.st_size, stat.st_mtime_ns)).encode())
    return digest.hexdigest()[:16]


def build_hash(program: Path) -> str:
    """The SHA-256 of those files' names and contents, which a copy of the build shares."""
    digest = hashlib.sha256()
    sources = _IN_A_GODOT_PROJECT if program.name == "project.godot" else ()
    for file in _files(program, sources):
        digest.update(repr((file.name, file.stat().st_size)).encode())
        with file.open("rb") as content:
            while piece := content.read(2**20):
                digest.update(piece)
    return digest.hexdigest()


def _files(executable: Path, more: tuple[str, ...] = ()) -> list[Path]:
    files = filter(os.path.isfile, _candidates(executable, more))
    built = (file for file in files if not file.name.lower().endswith(_WRITTEN_BY_THE_GAME))
    return sorted(built, key=Path.as_posix)


def _candidates(executable: Path, more: tuple[str, ...]) -> list[Path]:
    folder = executable.parent
    if folder.parts[-2:] == ("Contents", "MacOS"):
        return list(folder.parent.rglob("*"))
    data = folder / f"{executable.stem}_Data"
    beside = [file for pattern in _BESIDE + more for file in folder.glob(pattern)]
    return [executable, *beside, *data.rglob("*")]
