"""From a path or a URI to a run's folder. Arrow's file systems are loaded only for a URI."""

from contextlib import closing
from pathlib import Path

from playfleet.runs.folder import RunFolder


def open_run(place: Path | str) -> closing[RunFolder]:
    if isinstance(place, Path):
        return closing(RunFolder(place))
    from playfleet.runs.remote import RemoteFolder
    from playfleet.runs.store import Store

    return closing(RemoteFolder(Store(place)))
