"""Files as chunks that are named by their content, the form in which a build is sent anywhere.

A manifest lists each file's chunks, and its digest names the build in a `store.BuildStore`.
"""

import hashlib
import json
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from playfleet.core.errors import PlayfleetError

CHUNK_BYTES = 8 * 2**20  # so a build of any size needs little memory on either side

Manifest = dict[str, list[str]]
"""The names of each file's chunks, by the file's relative path, with forward slashes."""


@dataclass(frozen=True, slots=True)
class Chunk:
    """A part of a file. It continues the previous chunk with the same path."""

    path: str  # as in a manifest
    content: bytes

    @property
    def size(self) -> int:
        """The content's length in bytes."""
        return len(self.content)


@dataclass(frozen=True, slots=True)
class ChunkRef:
    """Where a chunk lies on this machine, so that it is read only if it must be sent."""

    file: Path
    offset: int
    size: int
    name: str

    def read(self) -> bytes:
        """Read the chunk. Raises PlayfleetError if the file has changed since it was indexed."""
        with self.file.open("rb") as file:
            file.seek(self.offset)
            content = file.read(self.size)
        if chunk_name(content) != self.name:
            raise PlayfleetError(f"{self.file} changed while it was sent. Repeat the command.")
        return content


AnyChunk = TypeVar("AnyChunk", Chunk, ChunkRef)


def chunk_name(content: bytes) -> str:
    """Name a chunk by the SHA-256 of its content."""
    return hashlib.sha256(content).hexdigest()


def manifest_digest(manifest: Manifest) -> str:
    """Name a set of files by their paths and contents.

    A submitted run stores its build's path, which contains this digest, so it must stay stable.
    """
    text = json.dumps({"files": manifest}, ensure_ascii=False, separators=(",", ":"))
    return chunk_name(text.encode(errors="surrogatepass"))[:16]


def read_chunks(files: Mapping[str, Path]) -> Iterator[Chunk]:
    """Split files, given by their paths in a manifest. An empty file gives one empty chunk."""
    for path, source in files.items():
        with source.open("rb") as file:
            yield Chunk(path, file.read(CHUNK_BYTES))
            while content := file.read(CHUNK_BYTES):
                yield Chunk(path, content)


def index_files(files: Mapping[str, Path]) -> tuple[Manifest, dict[str, ChunkRef]]:
    """Hash the files. Returns their manifest, and where each chunk lies, by its name."""
    manifest: Manifest = {path: [] for path in files}
    refs = {}
    for path, source in files.items():
        offset = 0
        for chunk in read_chunks({path: source}):
            if chunk.size:
                name = chunk_name(chunk.content)
                manifest[path].append(name)
                refs[name] = ChunkRef(source, offset, chunk.size, name)
                offset += chunk.size
    return manifest, refs


def in_batches(chunks: Iterable[AnyChunk], batch_bytes: int) -> Iterator[list[AnyChunk]]:
    """Group chunks for sending. A batch exceeds `batch_bytes` by less than one chunk."""
    batch: list[AnyChunk] = []
    size = 0
    for chunk in chunks:
        batch.append(chunk)
        size += chunk.size
        if size >= batch_bytes:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch
