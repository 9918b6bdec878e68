"""`playfleet stop`."""

import time
from pathlib import Path

from playfleet.core.errors import PlayfleetError
from playfleet.runs.opening import open_run
from playfleet_cluster.cli.commands.status import status

POLL_SECONDS = 0.2


def stop(run: Path | str, timeout: float) -> int:
    """Ask the run or sweep to save and end, and wait until it has."""
    deadline = time.monotonic() + timeout
    with open_run(run) as folder:
        folder.list_remote()
        if not folder.is_live():
            if not folder.holds_a_sweep():
                folder.status()
            print("It is not running.")
        while folder.is_live():
            folder.ask_to_stop()  # again and again: a run that is just starting clears it
            if time.monotonic() > deadline:
                raise PlayfleetError(
                    f"{folder} was asked to stop, and is still saving after {timeout:g} s. "
                    "It will end by itself; to wait longer, raise --timeout."
                )
            time.sleep(POLL_SECONDS)
        folder.stop_request.unlink(missing_ok=True)
        if folder.holds_a_sweep():
            print(f'{folder} is a sweep. To see how far it got: playfleet compare "{folder}"')
            return 0
    return status(run, as_json=False)
