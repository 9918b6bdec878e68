"""Files as pieces named by their content, so that the head is sent only those it lacks."""

import hashlib
import io
import shutil
import tempfile
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from zipfile import ZIP_DEFLATED, ZipFile

import psutil
from pydantic import BaseModel

from playfleet.core.errors import PlayfleetError
from playfleet.runs import files

PIECE_BYTES = 8 * 2**20
PACK_BYTES = 32 * 2**20  # and at most one piece more. The head refuses a request above 100 MiB.
PIECES_KEPT_SECONDS = 14 * 24 * 3600
FOLDERS_KEPT_SECONDS = 3600


def name_of(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


class JobManifest(BaseModel):
    """What to train. It is a piece too, and only the version that wrote it reads it."""

    config: str
    flags: list[str]
    files: dict[str, list[str]]  # each file's pieces, by its path from the job's folder


@dataclass(frozen=True, slots=True)
class JobPiece:
    path: Path
    offset: int
    size: int
    name: str

    def read(self) -> bytes:
        with self.path.open("rb") as file:
            file.seek(self.offset)
            content = file.read(self.size)
        if name_of(content) != self.name:
            raise PlayfleetError(f"{self.path} changed while it was sent. Repeat the command.")
        return content


def cut(path: Path) -> Iterator[JobPiece]:
    with path.open("rb") as file:
        while content := file.read(PIECE_BYTES):
            yield JobPiece(path, file.tell() - len(content), len(content), name_of(content))


def in_packs(pieces: Iterable[JobPiece]) -> Iterator[list[JobPiece]]:
    together: list[JobPiece] = []
    size = 0
    for piece in pieces:
        together.append(piece)
        size += piece.size
        if size >= PACK_BYTES:
            yield together
            together, size = [], 0
    if together:
        yield together


def pack(contents: Iterable[bytes]) -> bytes:
    buffer = io.BytesIO()
    with ZipFile(buffer, "w", ZIP_DEFLATED, compresslevel=1) as archive:
        for number, content in enumerate(contents):
            archive.writestr(str(number), content)
    return buffer.getvalue()


class PieceStore:
    """The head's pieces, and the folders that are joined from them."""

    def __init__(self, root: Path) -> None:
        self._pieces, self._folders = root / "pieces", root / "folders"
        for folder in (self._pieces, self._folders):
            folder.mkdir(parents=True, exist_ok=True)

    def add(self, packed: bytes) -> None:
        with ZipFile(io.BytesIO(packed)) as archive:
            for content in map(archive.read, archive.namelist()):
                files.write(self._pieces / name_of(content), content)

    def order(self, name: str) -> JobManifest:
        return JobManifest.model_validate_json((self._pieces / name).read_bytes())

    def missing(self, order: JobManifest) -> list[str]:
        """The others count as used now."""
        wanted = {self._pieces / name for names in order.files.values() for name in names}
        present = set(filter(Path.exists, wanted))
        for path in present:
            path.touch()
        return sorted(path.name for path in wanted - present)

    def join(self, order: JobManifest) -> Path:
        """The same files give the same folder, so a resume sees no change of paths."""
        folder = self._folders / name_of(order.model_dump_json(include={"files"}).encode())[:16]
        if not folder.exists():
            draft = Path(tempfile.mkdtemp(dir=self._folders))
            for path, names in order.files.items():
                self._join_file(draft / path, names)
            with suppress(OSError):  # another job was first
                draft.rename(folder)
        folder.touch()
        return folder

    def prune(self) -> None:
        """A job works in its folder, which is how one that is in use is known."""
        in_use = {process.info["cwd"] for process in psutil.process_iter(["cwd"])}
        for folder in _older(self._folders, FOLDERS_KEPT_SECONDS):
            if str(folder.resolve()) not in in_use:
                shutil.rmtree(folder, ignore_errors=True)
        for piece in _older(self._pieces, PIECES_KEPT_SECONDS):
            files.delete(piece)

    def _join_file(self, path: Path, names: list[str]) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("wb") as file:
            for name in names:
                file.write((self._pieces / name).read_bytes())
        path.chmod(0o755)  # a build that was made on Windows has no run bits


def _older(folder: Path, seconds: float) -> Iterator[Path]:
    for path in list(folder.iterdir()):
        with suppress(FileNotFoundError):
            if path.stat().st_mtime < time.time() - seconds:
                yield path
