"""Opens a run's folder at a path or a URI. Arrow's file systems are imported only for a URI."""

from contextlib import closing
from pathlib import Path

from playfleet.runs.folder import RunFolder

Location = Path | str
"""A `Path` on this machine, or a URI as text."""


def open_run(location: Location) -> closing[RunFolder]:
    """Open a run's folder, which need not exist yet. Use the result in a `with` statement."""
    if isinstance(location, Path):
        return closing(RunFolder(location))
    from playfleet.runs.remote.folder import RemoteFolder
    from playfleet.runs.remote.store import ObjectStore

    return closing(RemoteFolder(ObjectStore(location)))
