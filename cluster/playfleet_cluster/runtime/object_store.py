"""Where a local Ray keeps fragments and weights on Linux, if `/dev/shm` is too small for them.

Ray would map a sparse file of several gigabytes in the temporary folder. Once that disk is full,
each process that touches a new page dies of SIGBUS. So the store is kept small, and has its room
from the start. What does not fit goes into files of its own, for which Ray reserves the room, or
else raises an error.
"""

import os
from pathlib import Path
from typing import Any

from playfleet.core.errors import PlayfleetError
from playfleet.core.scratch import MIN_FREE_BYTES, free_bytes
from playfleet.system import SYSTEM
from playfleet_cluster.runtime import compat

SHARED_MEMORY = Path("/dev/shm")
SMALL_BYTES = 80 * 2**20  # Ray takes no less than 75 MiB

_SHARE_OF_MEMORY, _MAX_WANTED = 0.3, 10**10  # what Ray asks of shared memory


def wanted_shared_memory() -> int:
    """The bytes that Ray's usual object store takes of `/dev/shm`."""
    return int(min(_SHARE_OF_MEMORY * compat.system_memory(), _MAX_WANTED))


def plan(folder: Path) -> dict[str, Any]:
    """Arguments of `ray.init` for a small store, or none where Ray's own will do."""
    if SYSTEM != "Linux" or free_bytes(SHARED_MEMORY) >= wanted_shared_memory():
        return {}
    needed = SMALL_BYTES + MIN_FREE_BYTES
    room = {place: free_bytes(place) for place in (SHARED_MEMORY, folder)}
    place = next((place for place, free in room.items() if free >= needed), None)
    if place is None:
        raise PlayfleetError(
            f"Ray needs {needed >> 20} MB for its object store. {SHARED_MEMORY} has room for "
            f"{room[SHARED_MEMORY] >> 20} MB, and {folder.parent} for {room[folder] >> 20} MB. "
            "Free some room, set TMPDIR to another folder, or in Docker pass --shm-size=2g."
        )
    os.environ["RAY_preallocate_plasma_memory"] = "1"  # noqa: SIM112
    return {"object_store_memory": SMALL_BYTES, **compat.small_store_options(place)}


def reserve() -> None:
    """Write to the whole of a small store. A disk gives a file its room only then."""
    import ray

    ray.put(b"\1" * (SMALL_BYTES - 2**16))
