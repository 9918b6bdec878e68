"""Named shared memory. Python's resource tracker removes what a killed worker had open."""

import os
from contextlib import suppress
from multiprocessing import resource_tracker
from multiprocessing.shared_memory import SharedMemory

from playfleet.core.engine import BadMessage


class Segments:
    def __init__(self) -> None:
        self._open: dict[str, SharedMemory] = {}

    def create(self, name: str, size: int) -> None:
        """One that is there already, such as an editor still holds, is cleared."""
        with suppress(FileExistsError):
            self._open[name] = SharedMemory(name, create=True, size=size)
        self.view(name, size)[:] = bytes(size)

    def view(self, name: str, size: int) -> memoryview:
        """The first bytes. Every view must be gone before `close`."""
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
        """Have it removed with the others, if it exists."""
        with suppress(BadMessage):
            self.view(name, 1)

    def close(self, remove: bool = True) -> None:
        while self._open:
            name, segment = self._open.popitem()
            segment.close()
            with suppress(FileNotFoundError):  # its maker was quicker
                if remove:
                    segment.unlink()
                    continue
            if os.name == "posix":
                resource_tracker.unregister(f"/{name}", "shared_memory")
