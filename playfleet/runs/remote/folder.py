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
    """A run folder whose files are fetched from a store when read, and mirrored back to it."""

    is_remote = True

    def __init__(self, store: ObjectStore) -> None:
        (runs := cache_folder("runs")).mkdir(parents=True, exist_ok=True)
        drop_unused(runs, "*/run", days=30)  # what killed commands have left
        super().__init__(Path(tempfile.mkdtemp(dir=runs), "run"))
        self.path.mkdir()
        self._store, self._mirror = store, Mirror(self.path, store, self.write_lock)
        self._writer_lock: WriterLock | None = None
        self._pushing = threading.Lock()
        self._threads = ExitStack()  # they end in reverse, so the heartbeat outlasts an upload
        self._outage: tuple[float, OSError] | None = None  # since when, and the latest error
        self._superseded: Superseded | None = None
        self._changed = self._unstored = False

    def __str__(self) -> str:
        return str(self._store)

    def show(self, path: Path) -> str:
        """The file's URI, without credentials."""
        return str(join_location(str(self), path.relative_to(self.path).as_posix()))

    def list_remote(self) -> None:
        """Put an empty file in the working folder for each object in the store."""
        with self._store.as_usage_error():
            self._mirror.list_store()

    def list_remote_again(self) -> None:
        """List the store again, unless this command is its writer."""
        if not self._writer_lock:
            self.list_remote()

    def fetch(self, path: Path) -> None:
        """Download a file, unless it is here already."""
        self._with_retries(lambda: self._mirror.fetch(path))

    def write(self, path: Path, content: bytes) -> None:
        """Write a file. Without the lock nothing is mirrored, so it is uploaded at once."""
        with self.write_lock:
            super().write(path, content)
        if not self._writer_lock:
            self._store.write(path.relative_to(self.path).as_posix(), content)

    def read_summary(self) -> Summary | None:
        """Read the stored summary, and again if the read has raced an overwrite."""

        def read() -> Summary | None:
            return Summary.parse(self._store.read(self.summary.name), self.show(self.summary))

        again = Retrying(
            retry=retry_if(lambda summary: summary is None),
            stop=stop_after_attempt(10),
            wait=wait_fixed(0.1),
            retry_error_callback=lambda _: None,
        )
        try:
            return again(lambda: self._with_retries(read))
        except FileNotFoundError:
            return None

    def fetch_records(self) -> None:
        """Download the datasets, the logs and the event files."""
        folders = (self.episodes, self.metrics, self.logs)
        paths = [path for folder in folders for path in folder.rglob("*") if path.is_file()]
        for path in (*paths, *self.path.glob(f"*/{EVENT_FILES}")):
            self.fetch(path)

    def is_live(self) -> bool:
        """Whether a writer's heartbeat in the store is recent."""
        with self._store.as_usage_error():
            return lock.live_writer(self._store) is not None

    def ask_to_stop(self) -> None:
        """Leave a request in the store, which the writer's heartbeat finds."""
        with self._store.as_usage_error():
            lock.ask_to_stop(self._store)

    @contextmanager
    def locked(self, patient: bool = False) -> Iterator[None]:
        """Hold the store's writer lock, and keep its heartbeat going."""
        with self._store.as_usage_error():
            self._writer_lock = held = WriterLock(self._store)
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
        """Upload what has changed, and start the thread that goes on doing so."""
        self.store_changes()
        self._repeat(self._push, PUSH_SECONDS)

    def store_changes(self) -> None:
        """Upload what has changed, and wait for it."""
        self._changed = True
        self.sync()
        self._unstored = True

    def storage_error(self) -> PlayfleetError | None:
        """An outage that has lasted too long, or another command that has taken over."""
        outage = self._outage
        if outage and not self._superseded and time.monotonic() > outage[0] + OUTAGE_SECONDS:
            return PlayfleetError(
                f"Nothing could be stored in {self} for {OUTAGE_SECONDS:g} s: {outage[1]}."
            )
        return self._superseded

    def sync(self) -> None:
        """Upload everything, through any outage. Raises PlayfleetError if that fails for good."""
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
        """Delete the working folder, unless it holds work that the store lacks."""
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
        """Send a heartbeat. It has a thread of its own, since one upload can take minutes."""
        assert self._writer_lock
        try:
            self._writer_lock.beat()
            if self._writer_lock.stop_asked:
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
        assert self._writer_lock
        if self._superseded:
            raise self._superseded
        self._writer_lock.confirm()

    def _with_retries(self, read: Callable[[], T]) -> T:
        """Retry a read through an outage.

        If it lasts, the error is no OSError, so that it cannot pass for a damaged checkpoint.
        """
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
