"""The file of a saved replay buffer: the learner's parts, each after its length.

It may be gigabytes long, so it is written, verified and read a part at a time.
"""

import hashlib
import struct
from collections.abc import Iterable, Iterator
from pathlib import Path

from playfleet.runs import files

_SIGNATURE = b"playfleet replay\n"  # a file without it is one part, as versions before 0.3.0 wrote
_LENGTH = struct.Struct("<Q")
_READ_BYTES = 2**20


class ReplayLost(Exception):
    """The learner was lost before it had handed over the last part."""


def write(folder: Path, parts: Iterable[bytes]) -> tuple[Path, str]:
    """Write and verify a file that is named by its content. Returns its path and its SHA-256."""
    hashed = hashlib.sha256(_SIGNATURE)
    with files.draft_of(folder / "replay") as draft:
        with files.synced(draft) as file:
            file.write(_SIGNATURE)
            for part in parts:
                for piece in (_LENGTH.pack(len(part)), part):
                    file.write(piece)
                    hashed.update(piece)
        path = folder / f"{hashed.hexdigest()[:16]}.replay"
        if digest(draft) != hashed.hexdigest():
            raise OSError(f"{path} does not read back as it was written")
        if not (path.exists() and digest(path) == hashed.hexdigest()):
            files.move(draft, path)
    return path, hashed.hexdigest()


def read(path: Path) -> Iterator[bytes]:
    """Yield the parts of a file whose digest has been checked."""
    with path.open("rb") as file:
        if file.read(len(_SIGNATURE)) != _SIGNATURE:
            yield path.read_bytes()
            return
        while length := file.read(_LENGTH.size):
            yield file.read(*_LENGTH.unpack(length))


def digest(path: Path) -> str:
    """Compute a file's SHA-256."""
    hashed = hashlib.sha256()
    with path.open("rb") as file:
        while piece := file.read(_READ_BYTES):
            hashed.update(piece)
    return hashed.hexdigest()
