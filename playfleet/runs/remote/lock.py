"""Being a stored run's one writer, where there is no lock.

A command makes an object `.writers/GENERATION-TOKEN-held` and rewrites it every few seconds. The
highest generation holds the run. Each command writes its own object and only then lists the others,
so of two rivals at least one sees the other. It lets go by leaving `GENERATION-TOKEN-released`.

The size of a claim says nothing, since a store may show an object as empty while it is written.
playfleet 0.1.0 gave its claims no ending, and emptied them to let go.
"""

import logging
import secrets
import socket
import time
from contextlib import suppress

from playfleet.core.errors import PlayfleetError, UsageError
from playfleet.runs.remote.store import Entry, ObjectStore

log = logging.getLogger(__name__)

BEAT_SECONDS = 3.0
STALE_SECONDS = 20.0

FOLDER = ".writers"
_HELD, _RELEASED, _STOP = "-held", "-released", ".stop"


class Superseded(PlayfleetError):
    """Another command has taken over the run, so this one may store nothing more."""

    pass


class WriterLock:
    """A lock on a stored run, held by a heartbeat."""

    def __init__(self, store: ObjectStore) -> None:
        """Take the run, once any earlier writer has proved silent. No clocks are compared."""
        self._store, self._confirmed_at = store, time.time()
        self.stop_asked = False
        before = _claims(store.list(FOLDER))
        if _holder(before):
            self._await_silence(before)
        generation = int(max(before, default="0").partition("-")[0]) + 1
        self._name = f"{generation:08}-{secrets.token_hex(8)}{_HELD}"
        self._write()
        if self._others(store.list(FOLDER)) != before:
            self.withdraw()
            raise self._taken()

    def beat(self) -> None:
        """Renew the lock, and look for a request to stop. Raises Superseded."""
        began = time.time()
        self._write()
        listing = self._store.list(FOLDER)
        # A rival of the same generation has seen this claim, and withdraws.
        if max(self._others(listing), default="")[:8] > self._name[:8]:
            raise Superseded(
                f"Another command has taken over {self._store}, after this one was silent for "
                f"{STALE_SECONDS:g} s. This one stores nothing more."
            )
        self._confirmed_at, self.stop_asked = began, self._name + _STOP in listing

    def confirm(self) -> None:
        """Renew the lock if it is old. Call it before every change to the store.

        A writer that was paused or cut off then harms nothing.
        """
        if abs(time.time() - self._confirmed_at) > STALE_SECONDS / 2:  # this clock counts sleep
            self.beat()

    def withdraw(self) -> None:
        """Give up the lock and leave no trace, having changed nothing."""
        with suppress(OSError):
            self._store.delete(f"{FOLDER}/{self._name}")

    def release(self) -> None:
        """Give up the lock. An object stays, to tell any earlier writer that it was replaced."""
        released = self._name.removesuffix(_HELD) + _RELEASED
        with suppress(OSError):
            self._store.write(f"{FOLDER}/{released}", b"")
            for name in self._store.list(FOLDER):
                if name[:8] <= released[:8] and name != released:
                    self._store.delete(f"{FOLDER}/{name}")

    def _write(self) -> None:
        self._store.write(f"{FOLDER}/{self._name}", f"{socket.gethostname()}\n".encode())

    def _others(self, listing: dict[str, Entry]) -> dict[str, Entry]:
        return {name: entry for name, entry in _claims(listing).items() if name != self._name}

    def _await_silence(self, before: dict[str, Entry]) -> None:
        log.info("Waiting up to %g s to see whether the run's last command lives.", STALE_SECONDS)
        deadline = time.monotonic() + STALE_SECONDS
        while time.monotonic() < deadline:
            time.sleep(BEAT_SECONDS / 3)
            if _claims(self._store.list(FOLDER)) != before:
                raise self._taken()

    def _taken(self) -> UsageError:
        return UsageError(
            f"Another command is training in {self._store}. "
            f'Choose another --run-id, or end that one with: playfleet stop "{self._store}"'
        )


def live_writer(store: ObjectStore) -> str | None:
    """The name of the lock if its heartbeat is recent, by this machine's clock."""
    claims = _claims(store.list(FOLDER))
    name = _holder(claims)
    return name if name and time.time() - claims[name].written < STALE_SECONDS else None


def ask_to_stop(store: ObjectStore) -> None:
    """Leave a request to stop beside the live writer's lock."""
    if name := live_writer(store):
        store.write(f"{FOLDER}/{name}{_STOP}", b"")


def _claims(listing: dict[str, Entry]) -> dict[str, Entry]:
    return {name: entry for name, entry in listing.items() if "." not in name}


def _holder(claims: dict[str, Entry]) -> str | None:
    """Of the highest generation the last to write, since a rival may have died as it withdrew."""
    newest = [name for name in claims if name[:8] == max(claims)[:8]]
    if not newest or any(not (name.endswith(_HELD) or claims[name].size) for name in newest):
        return None
    return max(newest, key=lambda name: claims[name].written)
