"""Identifies a game's files: by a quick fingerprint, and by a hash of their content."""

import hashlib
from contextlib import suppress
from pathlib import Path

from playfleet.engines.builds.files import game_files, game_files_of_0_1_0


def build_fingerprint(program: str | Path) -> str | None:
    """Digest the sizes and times of the game's files. None if it has none on this machine."""
    digest, files = hashlib.sha256(), game_files(str(program))
    for file in files:
        with suppress(OSError):  # a build that is being replaced loses files as we look
            stat = file.stat()
            digest.update(repr((file.name, stat.st_size, stat.st_mtime_ns)).encode())
    return digest.hexdigest()[:16] if files else None


def build_hash(program: str | Path) -> str | None:
    """Hash the names and contents of the game's files, so that a copy has the same hash."""
    return _hash(game_files(str(program)))


def build_hash_of_0_1_0(program: str | Path) -> str | None:
    """Hash the game as playfleet 0.1.0 did, to compare it with a run of that release."""
    return _hash(game_files_of_0_1_0(str(program)))


def _hash(files: list[Path]) -> str | None:
    digest = hashlib.sha256()
    for file in files:
        digest.update(repr((file.name, file.stat().st_size)).encode())
        with file.open("rb") as content:
            while block := content.read(2**20):
                digest.update(block)
    return digest.hexdigest() if files else None
