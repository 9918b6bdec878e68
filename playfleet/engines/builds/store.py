"""The content-addressed store of builds that came to this machine from elsewhere.

A node receives a whole build as a stream of chunks. A cluster's head also keeps the chunks, so
that a client uploads only those that have changed.
"""

import os
import secrets
import shutil
import time
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from pathlib import Path

import psutil

from playfleet.core.errors import PlayfleetError
from playfleet.core.home import cache_folder
from playfleet.engines.builds.chunks import Chunk, Manifest, chunk_name, manifest_digest
from playfleet.runs import files

_DAY = 24 * 3600
# How long each is kept after its last use, in seconds.
CACHED_BUILD_SECONDS, DRAFT_SECONDS = 30 * _DAY, _DAY
CHUNK_SECONDS, JOB_FOLDER_SECONDS = 14 * _DAY, 3600


class BuildStore:
    """A folder of builds, each in a subfolder that is named by its digest."""

    def __init__(self, root: Path, keep_seconds: float) -> None:
        self.root, self._keep_seconds = root, keep_seconds

    def find(self, digest: str) -> Path | None:
        """Return the build's folder, if it is here, and mark it as used now."""
        with suppress(FileNotFoundError):
            os.utime(self.root / digest)
            return self.root / digest
        return None

    def new_draft(self) -> "Draft":
        """Begin a build. `find` does not see it until it is committed."""
        return Draft(self.root / f"draft-{secrets.token_hex(8)}")

    def commit(self, draft: "Draft", digest: str) -> Path:
        """Publish a complete draft under its digest, in one rename. Returns its folder."""
        for path in draft.folder.rglob("*"):
            path.chmod(0o755)  # a Linux build that was made on Windows has no run bits
        with suppress(OSError):  # another run has just committed the same
            draft.folder.rename(self.root / digest)
        draft.discard()
        return self.root / digest

    def prune(self, in_use: Collection[str] = ()) -> None:
        """Delete abandoned drafts, and expired builds whose real paths are not `in_use`."""
        expired = _unused(self.root, "*", self._keep_seconds)
        for folder in {*expired, *_unused(self.root, "draft-*", DRAFT_SECONDS)}:
            if str(folder.resolve()) not in in_use:
                shutil.rmtree(folder, ignore_errors=True)


class Draft:
    """A build that is still being written. Its folder is made by the first write."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def write(self, chunks: Iterable[Chunk]) -> None:
        """Append chunks to their files. Raises PlayfleetError if the disk does not take them."""
        for chunk in chunks:
            path = self.folder / chunk.path
            try:
                path.parent.mkdir(parents=True, exist_ok=True)
                with path.open("ab") as file:
                    file.write(chunk.content)
            except OSError as error:
                self.discard()
                raise PlayfleetError(
                    f"A node cannot store the build in {self.folder.parent}: {error.strerror}. "
                    "Free some space there, or set PLAYFLEET_CACHE on the nodes."
                ) from error

    def discard(self) -> None:
        """Delete whatever has been written and not committed."""
        shutil.rmtree(self.folder, ignore_errors=True)


class ChunkStore:
    """The chunks that clients have uploaded to a head, and the job folders made from them."""

    def __init__(self, root: Path) -> None:
        self._chunks = root / "pieces"  # the name under which heads already hold them
        self._folders = BuildStore(root / "folders", JOB_FOLDER_SECONDS)

    def add(self, content: bytes) -> None:
        """Store a chunk under its name."""
        files.write(self._chunks / chunk_name(content), content)

    def read(self, name: str) -> bytes:
        """Return a chunk's content. Raises OSError if it is not here."""
        return (self._chunks / name).read_bytes()

    def missing(self, manifest: Manifest) -> list[str]:
        """Name the manifest's chunks that are not here, and mark the others as used now."""
        wanted = {self._chunks / name for names in manifest.values() for name in names}
        present = set(filter(Path.exists, wanted))
        for path in present:
            path.touch()
        return sorted(path.name for path in wanted - present)

    def assemble(self, manifest: Manifest) -> Path:
        """Return a folder with the manifest's files, and make it if need be.

        The same files always give the same folder, so a resumed run sees no change of paths.
        """
        digest = manifest_digest(manifest)
        if folder := self._folders.find(digest):
            return folder
        draft = self._folders.new_draft()
        draft.folder.mkdir(mode=0o700, parents=True)  # it will hold the job's config too
        draft.write(self._chunks_of(manifest))
        return self._folders.commit(draft, digest)

    def prune(self) -> None:
        """Delete expired chunks and folders. A folder that a process works in is in use."""
        self._folders.prune({process.info["cwd"] for process in psutil.process_iter(["cwd"])})
        for chunk in _unused(self._chunks, "*", CHUNK_SECONDS):
            files.delete(chunk)

    def _chunks_of(self, manifest: Manifest) -> Iterator[Chunk]:
        for path, names in manifest.items():
            yield Chunk(path, b"")  # which creates even an empty file
            yield from (Chunk(path, self.read(name)) for name in names)


def build_cache() -> BuildStore:
    """Open the store from which this machine runs games."""
    return BuildStore(cache_folder("builds"), CACHED_BUILD_SECONDS)


def add_to_cache(draft: Draft, digest: str) -> Path:
    """Commit a draft of the build cache, and prune the cache. Returns the build's folder."""
    cache = build_cache()
    folder = cache.commit(draft, digest)
    cache.prune()
    return folder


def _unused(folder: Path, pattern: str, seconds: float) -> Iterator[Path]:
    for path in list(folder.glob(pattern)):
        with suppress(OSError):
            if path.stat().st_mtime < time.time() - seconds:
                yield path
