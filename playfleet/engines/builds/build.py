"""The game's build: finding it, fetching it from a URI, and noticing that it has changed."""

import hashlib
import logging
import os
import posixpath
import threading
import zipfile
import zlib
from concurrent.futures import Future
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

from playfleet.core.errors import UsageError
from playfleet.core.home import expand_user
from playfleet.engines import engine_kind, is_packaged
from playfleet.engines.builds.files import require_own_folder
from playfleet.engines.builds.fingerprint import (
    build_fingerprint,
    build_hash,
    build_hash_of_0_1_0,
)
from playfleet.engines.builds.recognition import recognize
from playfleet.engines.builds.store import add_to_cache, build_cache
from playfleet.runs.checkpoints.state import BuildId
from playfleet.settings.schema import FleetSettings, RunSettings
from playfleet.settings.uris import without_credentials

log = logging.getLogger(__name__)


def locate(settings: RunSettings) -> str | None:
    """Resolve `--env` to a program or a .zip on this machine, a URI, or a path on the nodes."""
    path, fleet = settings.env_settings.env_path, settings.fleet_settings
    if fleet.address and not path:
        raise UsageError("The Editor cannot reach a cluster's workers. Give a build with --env.")
    if not path or "://" in path or (fleet.address and not fleet.ship_build):
        return path
    if is_archive(path, settings):
        return str(expand_user(path).absolute())
    return _find(path, settings)


def is_archive(path: str, settings: RunSettings) -> bool:
    """Whether `path` is a .zip to unpack. For an engine without builds, it may be the game."""
    zipped = path.lower().endswith(".zip") and is_packaged(settings.fleet_settings.engine)
    return zipped and os.path.isfile(expand_user(path))  # noqa: PTH113 (never raises)


def _find(path: str, settings: RunSettings) -> str:
    fleet = settings.fleet_settings
    engine = engine_kind(fleet.engine)
    return str(engine.find_linux_build(path) if fleet.address else engine.find_build(path))


class Build:
    """The program that the engines run. It tracks changes, since people rebuild during training."""

    def __init__(self, settings: RunSettings) -> None:
        path, fleet = settings.env_settings.env_path, settings.fleet_settings
        self.program = path
        if path and ("://" in path or is_archive(path, settings)):
            self.program = _fetch(path, settings)
        self.fingerprint = build_fingerprint(self.program) if self.program else None
        self.revision = 0  # how many times its content has changed during the run
        self._hash: Future[str | None] | None = None
        is_file = Path(self.program or "").is_absolute()  # and not a name, such as CartPole-v1
        wanted = fleet.ship_build or self.program != path
        self.is_shipped = bool(fleet.address) and is_file and wanted
        if self.program and self.is_shipped:
            require_own_folder(Path(self.program))

    def hash(self) -> "Future[str | None]":
        """Return a future of the content hash, which a thread computes: it may read gigabytes."""
        if self._hash is None:
            self._hash = Future()
            threading.Thread(target=self._compute_hash, args=[self._hash], daemon=True).start()
        return self._hash

    @property
    def id(self) -> BuildId:
        """The build's fingerprint, and its hash if that has been computed by now."""
        return BuildId(self.fingerprint, self.hash().result() if self.hash().done() else None)

    def is_same(self, other: BuildId) -> bool | None:
        """Whether `other` has the same content. This may wait for the hash.

        Returns None if either build has no files on this machine.
        """
        if not self.fingerprint or other == BuildId():
            return None
        if self.fingerprint == other.fingerprint:
            return True
        if other.hash is None or self.hash().result() == other.hash:
            return other.hash is not None
        with suppress(OSError):  # only playfleet 0.1.0 stored a hash without a fingerprint
            return not other.fingerprint and build_hash_of_0_1_0(self.program or "") == other.hash
        return False

    def refresh(self) -> bool:
        """Read the files again, and return whether their content has changed. It may be slow."""
        before = self.id
        fingerprint = build_fingerprint(self.program) if self.program else None
        if fingerprint == self.fingerprint:
            return False
        self.fingerprint, self._hash = fingerprint, None
        changed = not self.is_same(before)
        if changed:
            self.revision += 1
        return changed

    def _compute_hash(self, result: "Future[str | None]") -> None:
        content = None
        try:
            content = build_hash(self.program) if self.program else None
        except OSError as error:
            log.warning("No hash of the build is recorded: %s.", error)
        finally:
            result.set_result(content)


def _fetch(source: str, settings: RunSettings) -> str:
    """Copy a build into the cache, and return its program.

    `source` is a local .zip, or the URI of a .zip, of a folder, or of a program in its folder.
    """
    from pyarrow import ArrowException, fs

    from playfleet.runs.remote.store import file_system

    shown, cache = without_credentials(source), build_cache()
    draft = cache.new_draft()
    uri = source if "://" in source else expand_user(source).absolute().as_uri()
    try:
        system, path = file_system(uri)
        named = system.get_file_info(path)
        if named.type == fs.FileType.NotFound:
            raise FileNotFoundError("there is nothing there")
        zipped = named.is_file and named.extension.lower() == "zip"
        root = posixpath.dirname(path) if named.is_file else path
        files = [named] if zipped else system.get_file_info(fs.FileSelector(root, recursive=True))
        listing = sorted((file.path, file.size, file.mtime_ns) for file in files if file.is_file)
        key = hashlib.sha256(repr(listing).encode()).hexdigest()[:32]
        if not (folder := cache.find(key)):
            log.info("%s the build from %s.", "Unpacking" if zipped else "Fetching", shown)
            draft.folder.mkdir(parents=True)
            if zipped:
                with system.open_input_file(path) as file:
                    _unpack(file, draft.folder, shown)
            else:
                fs.copy_files(root, str(draft.folder), source_filesystem=system)
            folder = add_to_cache(draft, key)
    except (OSError, ArrowException) as error:
        reason = without_credentials(str(error))
        raise UsageError(
            f"The build at {shown} cannot be fetched: {reason}. Check --env."
        ) from None
    finally:
        draft.discard()
    program = folder / named.base_name if named.is_file and not zipped else folder
    while program.is_dir() and [entry.is_dir() for entry in program.iterdir()] == [True]:
        (program,) = program.iterdir()  # people zip the folder, not its contents
    engine = settings.fleet_settings.engine
    # Its files could not be seen when the engine was chosen, so the default may be wrong.
    if engine == FleetSettings().engine and (actual := recognize(str(program))):
        raise UsageError(f"{shown} holds no game for the {engine} engine. Add --engine {actual}.")
    return _find(str(program), settings)


def _unpack(file: BinaryIO, folder: Path, name: str) -> None:
    try:
        with zipfile.ZipFile(file) as archive:
            for member in archive.infolist():
                member.filename = member.filename.replace("\\", "/")  # from Windows PowerShell
                if not member.filename.startswith("__MACOSX/"):  # metadata that macOS adds
                    archive.extract(member, folder)
    except (zipfile.BadZipFile, zlib.error, RuntimeError) as error:  # RuntimeError: it is encrypted
        raise UsageError(
            f"{name} cannot be unpacked: {error}. Unpack it yourself, and give --env its folder."
        ) from None
