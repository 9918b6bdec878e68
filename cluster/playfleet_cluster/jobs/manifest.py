"""What a client uploads to a cluster's head: a job's manifest, and packs of chunks."""

import io
from collections.abc import Iterable, Iterator
from zipfile import ZIP_DEFLATED, ZipFile

from pydantic import BaseModel

from playfleet.engines.builds.chunks import Manifest


class JobManifest(BaseModel):
    """A job's config, flags and files.

    It is uploaded as a chunk too. Only the version of playfleet that wrote it reads it.
    """

    config: str
    flags: list[str]
    files: Manifest  # paths are relative to the job's folder


def pack(contents: Iterable[bytes]) -> bytes:
    """Compress chunks into one .zip, which is what Ray's Jobs API takes as an upload."""
    buffer = io.BytesIO()
    with ZipFile(buffer, "w", ZIP_DEFLATED, compresslevel=1) as archive:
        for number, content in enumerate(contents):
            archive.writestr(str(number), content)
    return buffer.getvalue()


def chunks_in(packed: bytes) -> Iterator[bytes]:
    """Yield the chunks that `pack` has compressed."""
    with ZipFile(io.BytesIO(packed)) as archive:
        yield from map(archive.read, archive.namelist())
