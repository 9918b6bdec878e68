"""Telling games apart: at a glance, to notice a change on disk, and by their content."""

import hashlib
from contextlib import suppress
from pathlib import Path

from playfleet.engines.builds.files import game_files, game_files_of_0_1_0


def build_fingerprint(program: str | Path) -> str | None:
    """A digest of the sizes and times of the game's files. None if it has none here."""
    digest, files = hashlib.sha256(), game_files(str(program))
    for file in files:
        with suppress(OSError):  # a build that is being replaced loses files as we look
            stat = file.stat()
            digest.update(repr((file.name, stat.st_size, stat.st_mtime_ns)).encode())
    return digest.hexdigest()[:16] if files else None


def build_hash(program: str | Path) -> str | None:
    """The SHA-256 of those files' names and contents, which a copy of the game shares."""
    return _hash(game_files(str(program)))


def build_hash_of_0_1_0(program: str | Path) -> str | None:
    """The hash as playfleet 0.1.0 took it, for comparing with the one in a run of that release.

    It chose other files of a Godot project, and counted those that Godot generates.
    """
    return _hash(game_files_of_0_1_0(str(program)))


def _hash(files: list[Path]) -> str | None:
    digest = hashlib.sha256()
    for file in files:
        digest.update(repr((file.name, file.stat().st_size)).encode())
        with file.open("rb") as content:
            while block := content.read(2**20):
                digest.update(block)
    return digest.hexdigest() if files else None
