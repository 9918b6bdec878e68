"""A run at a URI. It is worked on in a local folder, of which the store is a mirror."""

import logging
import shutil
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TypeVar

from tenacity import Retrying, retry_if_exception, stop_after_attempt, stop_after_delay, wait_fixed
from tenacity import retry_if_result as retry_if

from playfleet.core.errors import PlayfleetError
from playfleet.core.home import cache_folder, drop_unused
from playfleet.runs.folder import EVENT_FILES, RunFolder
from playfleet.runs.remote import lock
from playfleet.runs.remote.lock import Superseded, WriterLock
from playfleet.runs.remote.mirror import Mirror
from playfleet.runs.remote.store import ObjectStore
from playfleet.runs.summary import Summary
from playfleet.settings.uris import join_location

log = logging.getLogger(__name__)

T = TypeVar("T")

PUSH_SECONDS = 2.0
OUTAGE_SECONDS = 600.0  # a longer one ends the run
READ_SECONDS = 60.0  # the same for a command that is waiting to read


class RemoteFolder(RunFolder):
    is_remote = True

    def __init__(self, store: ObjectStore) -> None:
        (runs := cache_folder("runs")).mkdir(parents=True, exist_ok=True)
        drop_unused(runs, "*/run", days=30)  # what killed commands have left
        super().__init__(Path(tempfile.mkdtemp(dir=runs), "run"))
        self.path.mkdir()
        self._store, self._mirror = store, Mirror(self.path, store, self.write_lock)
        self._claim: WriterLock | None = None
        self._pushing = threading.Lock()
        self._threads = ExitStack()  # they end in reverse, so the heartbeat outlasts an upload
        self._outage: tuple[float, OSError] | None = None  # since when, and the latest error
        self._superseded: Superseded | None = None
        self._changed = self._unstored = False

    def __str__(self) -> str:
        return str(self._store)

    def show(self, path: Path) -> str:
        return str(join_location(str(self), path.relative_to(self.path).as_posix()))

    def list_remote(self) -> None:
        with self._store.as_usage_error():
            self._mirror.survey()

    def list_remote_again(self) -> None:
        if not self._claim:
            self.list_remote()

    def read(self, path: Path) -> bytes:
        self._patiently(lambda: self._mirror.fetch(path))
        return path.read_bytes()

    def write(self, path: Path, content: bytes) -> None:
        with self.write_lock:
            super().write(path, content)
        if not self._claim:
            self._store.write(path.relative_to(self.path).as_posix(), content)

    def read_summary(self) -> Summary | None:
        """A read that races an overwrite can be cut short, or end in garbage."""

        def read() -> Summary | None:
            return Summary.parse(self._store.read(self.summary.name), self.show(self.summary))

        again = Retrying(
            retry=retry_if(lambda summary: summary is None),
            stop=stop_after_attempt(10),
            wait=wait_fixed(0.1),
            retry_error_callback=lambda _: None,
        )
        try:
            return again(lambda: self._patiently(read))
        except FileNotFoundError:
            return None

    def fetch_records(self) -> None:
        folders = (self.episodes, self.metrics, self.logs)
        paths = [path for folder in folders for path in folder.rglob("*") if path.is_file()]
        for path in (*paths, *self.path.glob(f"*/{EVENT_FILES}")):
            self.read(path)

    def is_live(self) -> bool:
        with self._store.as_usage_error():
            return lock.live_writer(self._store) is not None

    def ask_to_stop(self) -> None:
        with self._store.as_usage_error():
            lock.ask_to_stop(self._store)

    @contextmanager
    def locked(self, patient: bool = False) -> Iterator[None]:
        with self._store.as_usage_error():
            self._claim = held = WriterLock(self._store)
        try:
            with self._threads:
                with self._store.as_usage_error():
                    self._store.delete_drafts()
                self._repeat(self._beat, lock.BEAT_SECONDS)
                self.list_remote()
                yield
        finally:
            held.release() if self._changed and not self._superseded else held.withdraw()

    def begin(self) -> None:
        self.store_changes()
        self._repeat(self._push, PUSH_SECONDS)

    def store_changes(self) -> None:
        self._changed = True
        self.sync()
        self._unstored = True

    def storage_error(self) -> PlayfleetError | None:
        outage = self._outage
        if outage and not self._superseded and time.monotonic() > outage[0] + OUTAGE_SECONDS:
            return PlayfleetError(
                f"Nothing could be stored in {self} for {OUTAGE_SECONDS:g} s: {outage[1]}."
            )
        return self._superseded

    def sync(self) -> None:
        self._unstored = True
        while not self._push(everything=True):
            if storage_error := self.storage_error():
                raise PlayfleetError(
                    f"{storage_error} The stored checkpoints are unharmed. This command's newer "
                    f"work is kept in {self.path}."
                )
            time.sleep(PUSH_SECONDS)
        self._unstored = False

    def close(self) -> None:
        if self._unstored:
            self._mirror.drop_stubs()
        else:
            shutil.rmtree(self.path.parent, ignore_errors=True)

    def _repeat(self, job: Callable[[], object], seconds: float) -> None:
        over = threading.Event()

        def repeat() -> None:
            while not over.wait(seconds) and not self._superseded:
                job()

        thread = threading.Thread(target=repeat, name="store", daemon=True)
        thread.start()
        self._threads.callback(thread.join)
        self._threads.callback(over.set)

    def _beat(self) -> None:
        """On a thread of its own, since one upload can take minutes."""
        assert self._claim
        try:
            self._claim.beat()
            if self._claim.stop_asked:
                self.stop_request.touch()
        except Superseded as error:
            self._superseded = error
        except OSError:
            pass  # `_push` meets the same outage, and reports it

    def _push(self, everything: bool = False) -> bool:
        with self._pushing:
            try:
                self._mirror.push(self._confirm, everything)
            except Superseded as error:
                self._superseded = error
                return False
            except OSError as error:
                if not self._outage:
                    log.warning(
                        "Cannot store in %s: %s. All is kept here, and tried again for %g s.",
                        *(self, error, OUTAGE_SECONDS),
                    )
                self._outage = self._outage[0] if self._outage else time.monotonic(), error
                return False
            if self._outage:
                self._outage = None
                log.info("%s is up to date again.", self)
            return True

    def _confirm(self) -> None:
        assert self._claim
        if self._superseded:
            raise self._superseded
        self._claim.confirm()

    def _patiently(self, read: Callable[[], T]) -> T:
        """An outage must not pass for a damaged checkpoint, so it is no OSError to the caller."""
        try:
            return Retrying(
                retry=retry_if_exception(_is_outage),
                stop=stop_after_delay(READ_SECONDS),
                wait=wait_fixed(1),
                reraise=True,
            )(read)
        except OSError as error:
            if not _is_outage(error):
                raise
            raise PlayfleetError(f"{self} cannot be read: {error}. Try again later.") from None


def _is_outage(error: BaseException) -> bool:
    return isinstance(error, OSError) and not isinstance(error, FileNotFoundError)
