"""Keeps a store like a folder on this machine, such that it holds a whole run at every moment.

It compares states and queues nothing, so an outage costs no memory, and what was replaced in the
meantime is never sent.
"""

import logging
import mmap
import os
import shutil
import time
from collections.abc import Callable, Iterator, Set
from contextlib import AbstractContextManager, suppress
from pathlib import Path
from typing import NamedTuple

from pydantic import ValidationError

from playfleet.runs import files
from playfleet.runs.checkpoints.manifest import Manifest
from playfleet.runs.folder import REPLACING
from playfleet.runs.remote.store import ObjectStore

log = logging.getLogger(__name__)

LOG_BYTES = 16 * 2**20  # of a longer log, the end is stored
REST_SECONDS = 10.0  # before a file that has changed is sent again,
REST_BYTES_A_SECOND = 50_000  # and longer for a large one


class Stamp(NamedTuple):
    """What shows that a file has changed."""

    size: int
    changed: int
    inode: int

    @classmethod
    def of(cls, path: Path | str) -> "Stamp":
        """The stamp of the file at this path."""
        status = os.lstat(path)
        return cls(status.st_size, status.st_mtime_ns, status.st_ino)


class Mirror:
    """Uploads a folder's changes to a store, in an order that keeps a whole run there."""

    def __init__(
        self, folder: Path, store: ObjectStore, write_lock: AbstractContextManager[object]
    ) -> None:
        """Whoever changes several files as one holds `write_lock`."""
        self._folder, self._store, self._write_lock = folder, store, write_lock
        self._outbox = folder / ".outbox"
        self._witness = folder / ".mirrored"
        self._witness.touch()
        self._stored: dict[str, Stamp | None] = {}  # None: a write that may or may not have landed
        self._sent_at: dict[str, float] = {}
        self._stubs: dict[str, Stamp] = {}

    def list_store(self) -> None:
        """Let an empty file stand for each object, so that it can be found and deleted as usual."""
        for name in self._store.list():
            if not any(part.startswith(".") or "\\" in part for part in name.split("/")):
                path = self._folder / name
                path.parent.mkdir(parents=True, exist_ok=True)
                path.touch()
                self._stored[name] = self._stubs[name] = Stamp.of(path)

    def fetch(self, path: Path) -> None:
        """Fill in the file, if it only stands for an object."""
        name = path.relative_to(self._folder).as_posix()
        if name in self._stubs and self._stubs[name] == Stamp.of(path):
            files.write(path, self._store.read(name))
            self._stored[name] = Stamp.of(path)
            del self._stubs[name]

    def drop_stubs(self) -> None:
        """Delete the empty files that only stand for objects."""
        for name, stamp in self._scan():
            if self._stubs.get(name) == stamp:
                files.delete(self._folder / name)

    def push(self, confirm: Callable[[], None], everything: bool = False) -> None:
        """Send what has changed. `confirm` precedes each change to the store."""
        try:
            changed, gone = self._snapshot(everything)
            has_checkpoint = any(map(_is_manifest, {*self._stored, *changed} - gone))
            for name in _in_order(changed.keys(), gone, has_checkpoint):
                if name in changed:
                    for needed in self._named_by(name):
                        self._send_if_missing(needed, confirm)
                    self._send(name, changed[name], confirm)
                else:
                    confirm()
                    self._stored[name] = None
                    self._store.delete(name)
                    del self._stored[name]
                    self._sent_at.pop(name, None)
        finally:
            shutil.rmtree(self._outbox, ignore_errors=True)

    def _send(self, name: str, stamp: Stamp, confirm: Callable[[], None]) -> None:
        confirm()
        self._stored[name] = None
        self._store.write(name, self._content(name, stamp.size))
        self._stored[name], self._sent_at[name] = stamp, time.monotonic()

    def _send_if_missing(self, name: str, confirm: Callable[[], None]) -> None:
        """Send a checkpoint's file again if the store has lost it.

        Checkpoints share files that were sent long ago, which a person or a bucket's lifecycle
        rule may have deleted since.
        """
        if not (self._outbox / name).exists():  # an older manifest's replay buffer
            return
        stamp, size = Stamp.of(self._outbox / name), self._store.size(name)
        if stamp.size and size != stamp.size:
            log.warning("%s is missing or damaged in %s, and is sent again.", name, self._store)
            self._send(name, stamp, confirm)
        elif not stamp.size and not size:
            log.warning("%s is missing in %s. Later checkpoints do without it.", name, self._store)
            with self._write_lock, suppress(FileNotFoundError):  # never fetched, so we have no copy
                if self._stubs.pop(name, None) == stamp == Stamp.of(self._folder / name):
                    files.delete(self._folder / name)

    def _named_by(self, name: str) -> list[str]:
        """The files that a resume reads, if this is a manifest in the outbox."""
        if _is_manifest(name):
            with suppress(ValidationError):
                manifest = Manifest.model_validate_json((self._outbox / name).read_bytes())
                return sorted({stored.path for stored in manifest.files()})
        return []

    def _snapshot(self, everything: bool) -> tuple[dict[str, Stamp], set[str]]:
        """Find what has changed or gone, and hard-link the changed files into the outbox.

        The links keep a checkpoint's files whole, however many newer ones rotate them away.
        """
        with self._write_lock:
            present = dict(self._scan())
            if not self._witness.exists():  # or all that went with it would be deleted there too
                raise OSError(f"the working folder {self._folder} has been deleted")
            names = [name for name, stamp in present.items() if stamp != self._stored.get(name)]
            # A checkpoint is never stored ahead of its statistics.
            urgent = any(map(_is_manifest, names))
            changed = {}
            for name in names:
                if (
                    everything
                    or (urgent and not _is_log(name))
                    or self._rested(name, present[name])
                ):
                    with suppress(FileNotFoundError):  # a log that was just set aside
                        changed[name] = self._hold(name)
            needed = {each for name in changed for each in self._named_by(name)}
            for name in needed & present.keys():
                self._hold(name)
        return changed, self._stored.keys() - present.keys()

    def _hold(self, name: str) -> Stamp:
        """Link a file into the outbox."""
        (self._outbox / name).parent.mkdir(parents=True, exist_ok=True)
        with suppress(FileExistsError):  # held already; and Windows keeps a link to an open log
            os.link(self._folder / name, self._outbox / name)
        return Stamp.of(self._outbox / name)

    def _rested(self, name: str, stamp: Stamp) -> bool:
        if name == "summary.json" or name not in self._sent_at:
            return True
        rest = REST_SECONDS + min(stamp.size, LOG_BYTES) / REST_BYTES_A_SECOND
        return time.monotonic() > self._sent_at[name] + rest

    def _content(self, name: str, size: int) -> bytes | mmap.mmap:
        with (self._outbox / name).open("rb") as file:
            if size and name.endswith(".replay"):  # it may be as large as the free memory
                return mmap.mmap(file.fileno(), size, access=mmap.ACCESS_READ)
            start = file.seek(max(0, size - LOG_BYTES) if _is_log(name) else 0)
            return file.read(size - start)

    def _scan(self, prefix: str = "") -> Iterator[tuple[str, Stamp]]:
        for entry in list(os.scandir(self._folder / prefix)):
            if entry.name.startswith("."):
                continue
            with suppress(FileNotFoundError):
                if entry.is_dir():
                    yield from self._scan(f"{prefix}{entry.name}/")
                else:
                    yield prefix + entry.name, Stamp.of(entry.path)


def _in_order(changed: Set[str], gone: Set[str], has_checkpoint: bool) -> list[str]:
    """Order the changes so that, wherever they are cut short, the newest manifest is whole.

    An old manifest outlasts its files, since it is how a resume finds those left to delete. Where a
    run is being deleted, its manifests go first. The note of a replacement goes last.
    """

    def rank(name: str) -> int:
        if name == REPLACING:
            return 7 if name in gone else -1
        if name in gone:
            return 4 if not _is_manifest(name) else 5 if has_checkpoint else 0
        if _is_manifest(name):
            return 2
        return 6 if name == "summary.json" else 3 if name.endswith((".onnx", ".bin")) else 1

    return sorted(changed | gone, key=lambda name: (rank(name), name))


def _is_manifest(name: str) -> bool:
    return name.startswith("checkpoints/") and name.endswith(".json")


def _is_log(name: str) -> bool:
    return name.startswith("run_logs/")
