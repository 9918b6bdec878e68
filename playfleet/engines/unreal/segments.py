"""Named shared memory, which Linux keeps until someone removes it."""

import os
import re
import shutil
import subprocess
from contextlib import suppress
from multiprocessing import resource_tracker
from multiprocessing.shared_memory import SharedMemory
from pathlib import Path

from playfleet.core.engine import BadMessage
from playfleet.system import SYSTEM

_GUID = "[{][0-9A-F-]{36}[}]"
# A detached shell that cleans up when our end of its pipe closes, however this process dies.
_CLEANUP_SCRIPT = f"""exec 3<&0 </dev/null; ( (
    read _ <&3; cd /dev/shm && rm -f "$2" $(grep -aohE '{_GUID}' "$1"/*.json); rm -rf "$1"
) & )"""


class Segments:
    """A set of open shared-memory segments, which are closed together."""

    def __init__(self) -> None:
        self._open: dict[str, SharedMemory] = {}

    def create(self, name: str, size: int) -> None:
        """Create a segment of zeros. One that exists, as an editor's may, is cleared."""
        with suppress(FileExistsError):
            self._open[name] = SharedMemory(name, create=True, size=size)
        self.view(name, size)[:] = bytes(size)

    def view(self, name: str, size: int) -> memoryview:
        """Map a segment's first `size` bytes. Every view must be released before `close`."""
        if not size:
            return memoryview(b"")  # an empty array has no segment
        try:
            segment = self._open[name] = self._open.get(name) or SharedMemory(name)
        except (OSError, ValueError) as error:
            raise BadMessage(f"the name of a segment that cannot be opened: {error}.") from None
        if segment.buf is None or segment.size < size:
            raise BadMessage(f"a segment of {segment.size:,} bytes, for {size:,} of data.")
        return segment.buf[:size]

    def adopt(self, name: str) -> None:
        """Open a segment if it exists, so that `close` removes it with the others."""
        with suppress(BadMessage):
            self.view(name, 1)

    def close(self, remove: bool = True) -> None:
        """Close every segment, and with `remove` delete it too."""
        while self._open:
            name, segment = self._open.popitem()
            segment.close()
            with suppress(FileNotFoundError):  # the game has already removed it
                if remove:
                    segment.unlink()
                    continue
            if os.name == "posix":
                resource_tracker.unregister(f"/{name}", "shared_memory")


class SegmentCleanup:
    """Removes a launched game's configs and the segments that they name, even if we are killed."""

    def __init__(self, folder: Path, controls: str) -> None:
        self._folder, self._cleaner = folder, None
        if SYSTEM == "Linux":
            self._cleaner = subprocess.Popen(
                ["/bin/sh", "-c", _CLEANUP_SCRIPT, "sh", folder, controls],
                env={"PATH": os.environ.get("PATH", os.defpath)},  # no run tag, so it is not killed
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                start_new_session=True,
            )
            self._cleaner.wait()

    def remove(self) -> None:
        """Remove them now, including those of a last session that we never opened."""
        segments = Segments()
        for path in self._folder.glob("*.json"):
            for name in re.findall(_GUID, path.read_text("latin-1")):
                segments.adopt(name)
        segments.close()
        shutil.rmtree(self._folder, ignore_errors=True)
        if self._cleaner and self._cleaner.stdin:
            self._cleaner.stdin.close()
