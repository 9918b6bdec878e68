"""Copies the build to each node once, and brings the games' logs back."""

import asyncio
import logging
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from playfleet.core.errors import PlayfleetError
from playfleet.core.home import expand_user
from playfleet.core.lease import LogPiece
from playfleet.engines.builds.build import Build
from playfleet.engines.builds.chunks import (
    Chunk,
    in_batches,
    index_files,
    manifest_digest,
    read_chunks,
)
from playfleet.engines.builds.files import shipped_files
from playfleet.engines.builds.store import add_to_cache, build_cache
from playfleet.engines.process import rotate_log
from playfleet.engines.support.logs import shorten
from playfleet.settings import credentials
from playfleet.settings.schema import RunSettings
from playfleet_cluster.runtime.actor import START_SECONDS, MonitoredActor

log = logging.getLogger(__name__)

MAX_REBUILD_MINUTES = 10
BATCH_BYTES = 16 * 2**20  # of a build, in one call to a worker


class BuildSync:
    """Keeps the workers on the same revision of the build, even if it is rebuilt in mid-run."""

    def __init__(self, settings: RunSettings, build: Build, logs: Path) -> None:
        self._settings, self._build, self._logs = credentials.for_actors(settings), build, logs
        self._cached: dict[int, asyncio.Future[_CachedBuild]] = {}  # by revision; only the latest
        self._latest_played = 0
        self._node_locks: dict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._refresh_lock = asyncio.Lock()
        self.plugins = {
            reference: expand_user(source).read_bytes()
            for reference in settings.fleet_settings.side_channels
            if (source := reference.rpartition(":")[0]).lower().endswith(".py")
        }

    @property
    def revision(self) -> int:
        """How many times the build has been seen to change."""
        return self._build.revision

    def mark_played(self, revision: int) -> None:
        """Note that an engine has taken steps in this revision of the build."""
        self._latest_played = max(self._latest_played, revision)

    def is_outdated(self, revision: int) -> bool:
        """Whether a newer revision has taken steps, so a broken rebuild stops no engine."""
        return revision < self._latest_played

    async def build_has_changed(self) -> bool:
        """Check the build on disk, and warn if it has changed.

        Concurrent callers share one check, and only the first of them can get True.
        """
        if self._refresh_lock.locked():
            async with self._refresh_lock:
                return False
        async with self._refresh_lock:
            changed = await asyncio.to_thread(self._build.refresh)
        if changed:
            log.warning(
                "The build %s has changed on disk. Once one engine plays it, the others are "
                "restarted with it.",
                self._build.program,
            )
        return changed

    async def settings_for(self, worker: MonitoredActor) -> RunSettings:
        """Return the settings for a worker, after copying the build to its node if need be."""
        settings, program = self._settings, self._build.program
        if program and self._build.is_shipped:
            async with self._node_locks[worker.location.node]:
                program = str(
                    Path(await self._ship_with_retries(Path(program), worker), Path(program).name)
                )
        env = settings.env_settings.model_copy(update={"env_path": program})
        return settings.model_copy(update={"env_settings": env})

    def store_logs(self, pieces: Sequence[LogPiece]) -> None:
        """Append what games have logged on their nodes to the files in the run's folder."""
        for piece in pieces:
            if piece.first:
                rotate_log(self._logs / piece.name)
            with suppress(OSError), (self._logs / piece.name).open("ab") as file:
                file.write(piece.content)
            shorten(self._logs / piece.name)

    async def _ship_with_retries(self, program: Path, worker: MonitoredActor) -> str:
        """Ship the build, and retry while files are missing because it is being rebuilt."""
        for _ in range(MAX_REBUILD_MINUTES):
            try:
                return await self._ship(program, worker)
            except OSError as error:
                log.warning("The build cannot be read: %s. Trying again in a minute.", error)
                self._cached.clear()
                await asyncio.sleep(60)
        raise PlayfleetError(f"The build {program} cannot be read any more. Put it back.")

    async def _ship(self, program: Path, worker: MonitoredActor) -> str:
        async def ask(call: object) -> str:
            return str(await worker.wait(call, lambda: START_SECONDS) or "")

        if (revision := self.revision) not in self._cached:
            self._cached = {
                revision: asyncio.ensure_future(asyncio.to_thread(_cache_build, program))
            }
        cached = await asyncio.shield(self._cached[revision])
        if found := await ask(worker.actor.find_build.remote(cached.folder.name)):
            return found
        log.info("Copying the build (%.1f MB) to %s.", cached.size / 1e6, worker.location.host)
        batches = cached.batches()
        while (batch := await asyncio.to_thread(next, batches, None)) is not None:
            await ask(worker.actor.receive_build.remote(batch))
        return await ask(worker.actor.commit_build.remote(cached.folder.name))


@dataclass(frozen=True, slots=True)
class _CachedBuild:
    """A build in this machine's cache, in a folder that is named for its digest."""

    folder: Path
    paths: list[str]  # within the folder, to which games on this node may add others
    size: int

    def batches(self) -> Iterator[list[Chunk]]:
        """Read the build in batches that fit into one call to a worker."""
        self.folder.stat()  # raises if the cache was emptied, so that the caller copies again
        files = {path: file for path in self.paths if (file := self.folder / path).is_file()}
        yield from in_batches(read_chunks(files), BATCH_BYTES)


def _cache_build(program: Path) -> _CachedBuild:
    """Put the build into this machine's cache, unless it is there.

    Nodes are served from that copy, so one that joins late gets what the others run, whatever has
    been edited since.
    """
    cache = build_cache()
    files = {file.relative_to(program.parent).as_posix(): file for file in shipped_files(program)}
    size = sum(file.stat().st_size for file in files.values())
    if not (folder := cache.find(_digest(files))):
        draft = cache.new_draft()
        draft.write(read_chunks(files))
        # The copy is hashed, in case the build was changed while it was being read.
        folder = add_to_cache(draft, _digest({path: draft.folder / path for path in files}))
    return _CachedBuild(folder, list(files), size)


def _digest(files: Mapping[str, Path]) -> str:
    manifest, _ = index_files(files)
    return manifest_digest(manifest)
