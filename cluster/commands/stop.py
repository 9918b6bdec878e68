"""`playfleet stop`."""

import time
from pathlib import Path

from cluster.commands.status import read_summary, status
from playfleet.core.errors import PlayfleetError
from playfleet.runs.folder import RunFolder

POLL_SECONDS = 0.2


def stop(run: Path, timeout: float) -> int:
    """Ask the run to save and end, and wait until it has."""
    folder, deadline = RunFolder(run), time.monotonic() + timeout
    if not folder.is_live():
        read_summary(folder)
        print("It is not running.")
    while folder.is_live():
        folder.stop_request.touch()  # again and again: a run that is just starting clears it
        if time.monotonic() > deadline:
            raise PlayfleetError(
                f"{run} was asked to stop, and is still saving after {timeout:g} s. "
                "It will end by itself; to wait longer, raise --timeout."
            )
        time.sleep(POLL_SECONDS)
    folder.stop_request.unlink(missing_ok=True)
    return status(run, as_json=False)
