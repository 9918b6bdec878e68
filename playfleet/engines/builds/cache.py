"""Builds that came from elsewhere, kept on this machine under a digest of their content."""

import hashlib
import os
import secrets
import shutil
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from playfleet.core.errors import PlayfleetError
from playfleet.core.home import cache_folder, drop_unused

PIECE_BYTES = 16 * 2**20  # so a build of any size needs little memory on either side
UNUSED_DAYS = 30


class Piece(NamedTuple):
    path: str  # within the build, with forward slashes
    content: bytes  # follows the last piece of that path


def folder() -> Path:
    return cache_folder("builds")


def find(digest: str) -> str | None:
    with suppress(FileNotFoundError):
        os.utime(folder() / digest)  # used now
        return str(folder() / digest)
    return None


def pieces(root: Path, files: Iterable[Path]) -> Iterator[list[Piece]]:
    """The files in loads of about one piece's size."""
    load: list[Piece] = []
    size = 0
    for path in files:
        with path.open("rb") as file:
            while True:
                load.append(Piece(path.relative_to(root).as_posix(), file.read(PIECE_BYTES)))
                ended, size = len(load[-1].content) < PIECE_BYTES, size + len(load[-1].content)
                if size >= PIECE_BYTES:
                    yield load
                    load, size = [], 0
                if ended:
                    break
    yield load


class Digest:
    def __init__(self) -> None:
        self._hash = hashlib.sha256()

    def add(self, load: Sequence[Piece]) -> None:
        for path, content in load:
            self._hash.update(os.fsencode(f"{path}\0{len(content)}\0"))
            self._hash.update(content)

    def __str__(self) -> str:
        return self._hash.hexdigest()[:32]


class BuildDownload:
    """A build on its way in. It is found only once it is whole."""

    def __init__(self) -> None:
        self._begin()

    def add(self, load: Sequence[Piece]) -> None:
        self._digest.add(load)
        try:
            for path, content in load:
                (self.draft / path).parent.mkdir(parents=True, exist_ok=True)
                with (self.draft / path).open("ab") as file:
                    file.write(content)
        except OSError as error:
            shutil.rmtree(self.draft, ignore_errors=True)
            raise PlayfleetError(
                f"A node cannot store the build in {folder()}: {error.strerror}. "
                "Free some space there, or set PLAYFLEET_CACHE on the nodes."
            ) from error

    def keep(self, name: str | None = None) -> str:
        """Returns its folder, which is named for what really arrived unless a name is given."""
        name = name or str(self._digest)
        for path in self.draft.rglob("*"):
            path.chmod(0o755)  # a Linux build that was made on Windows has no run bits
        with suppress(OSError):  # another run has just brought the same
            self.draft.rename(folder() / name)
        shutil.rmtree(self.draft, ignore_errors=True)
        self._begin()
        drop_unused(folder(), "*", UNUSED_DAYS)
        drop_unused(folder(), "arriving-*", days=1)
        return str(folder() / name)

    def _begin(self) -> None:
        self.draft, self._digest = folder() / f"arriving-{secrets.token_hex(8)}", Digest()
