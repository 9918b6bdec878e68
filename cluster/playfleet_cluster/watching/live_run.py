"""Follows a run that is still training, and loads each new checkpoint of it."""

import logging
import threading
import time
from contextlib import suppress

from playfleet.core.errors import PlayfleetError
from playfleet.inference import policies
from playfleet.inference.policies import EvalPolicy
from playfleet.runs import references
from playfleet.runs.checkpoints.store import CheckpointStore
from playfleet.runs.folder import RunFolder
from playfleet.runs.references import Reference

log = logging.getLogger(__name__)

POLL_SECONDS = 2.0


class LiveRun:
    """Loads checkpoints on a thread, so that the picture does not stall, until the run ends."""

    def __init__(self, text: str, results_dir: str, run: Reference) -> None:
        self._text, self._results_dir, self._run = text, results_dir, run
        self._newest: list[EvalPolicy] = []  # at most one
        self._closed = threading.Event()
        is_live, self._number = _state(run)
        if not self._number:
            log.info("Waiting for the first checkpoint of %s.", run.name)
        while is_live and not self._number:
            time.sleep(POLL_SECONDS)
            is_live, self._number = _state(run)
        threading.Thread(target=self._poll, daemon=True).start()

    @classmethod
    def named(cls, text: str, results_dir: str) -> "LiveRun | None":
        """Follow RUN or RUN@best if that run is live. This waits for its first checkpoint."""
        run = references.resolve(text, results_dir, lambda path: RunFolder(path).summary.is_file())
        is_fixed = run.has_selector and not run.selector.best
        if is_fixed or run.names_a_file or not run.has_configuration() or not _state(run)[0]:
            return None
        return cls(text, results_dir, run)

    def take(self) -> EvalPolicy | None:
        """Return the newest policy, if there has been a checkpoint since the last call."""
        return self._newest.pop() if self._newest else None

    def close(self) -> None:
        """Stop looking for checkpoints."""
        self._closed.set()

    def _poll(self) -> None:
        is_live = True
        while is_live and not self._closed.wait(POLL_SECONDS):
            with suppress(PlayfleetError, OSError):  # such as a store that is away for a moment
                still_live, number = _state(self._run)
                if number != self._number:
                    self._newest[:] = [policies.resolve(self._text, self._results_dir)]
                is_live, self._number = still_live, number


def _state(run: Reference) -> tuple[bool, int]:
    """Return whether the run is live, and then the number of its newest checkpoint."""
    with run.open() as folder:
        is_live = folder.is_live()
        folder.list_remote_again()
        return is_live, CheckpointStore(folder).last_number
