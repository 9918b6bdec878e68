"""The client's side of a remote call: runs `jobs.entrypoint` on the head, as a Ray job."""

import json
import logging
import re
import shlex
import sys
import time
from typing import Any

from playfleet import __version__
from playfleet.core.child_python import main_arguments
from playfleet.core.errors import PlayfleetError, UsageError
from playfleet_cluster.jobs.client import JobsApi, JobState, new_job_id

log = logging.getLogger(__name__)

ENTRY_POINT = "playfleet_cluster.jobs.entrypoint"
RESULT_PREFIX = "playfleet answers: "  # begins the line of output that holds a call's result

POLL_SECONDS = 0.5
POLLED_BYTES_PER_SECOND = 200_000  # each poll fetches the whole log, so a long one is polled less
STOP_TIMEOUT_SECONDS = 600  # Ray kills a job 3 s after asking it to stop, unless told otherwise

_ENVIRONMENT = {"RAY_JOB_STOP_WAIT_TIME_S": str(STOP_TIMEOUT_SECONDS), "PYTHONUTF8": "1"}
_HIDDEN_LINES = re.compile(
    f".*Runtime env is setting up|Running entrypoint for job |{RESULT_PREFIX}"
)


class RemoteCall:
    """One call of the head's entry point. `output` holds what `follow` has read so far."""

    def __init__(self, api: JobsApi, *arguments: str) -> None:
        self.id = new_job_id()
        self.output = ""
        self._api, self._arguments = api, arguments

    def start(self) -> None:
        """Submit the job, without waiting for it."""
        command = ["exec", "python", *main_arguments(ENTRY_POINT), __version__, *self._arguments]
        self._api.start(self.id, shlex.join(command), _ENVIRONMENT)

    def follow(self) -> JobState:
        """Print the job's output until it ends. A second call prints only what is new."""
        while True:
            state, output = self._api.state(self.id), self._api.output(self.id)
            complete = output if state.has_ended else output[: output.rfind("\n") + 1]
            new_text = complete[len(self.output) :]
            self.output += new_text
            sys.stdout.write(_visible_lines(new_text))
            sys.stdout.flush()
            if state.has_ended:
                return state
            time.sleep(POLL_SECONDS + len(output) / POLLED_BYTES_PER_SECOND)

    def run(self) -> Any:
        """Run the job silently to its end, and return its result."""
        self.start()
        while not (state := self._api.state(self.id)).has_ended:
            time.sleep(POLL_SECONDS)
        value = self.parse_result(self._api.output(self.id), state)
        self._api.delete(self.id)
        return value

    def parse_result(self, output: str, state: JobState) -> Any:
        """Extract the result from a job's output. Raises if the head lacks this playfleet."""
        _, found, rest = output.partition(RESULT_PREFIX)
        if not found:
            reason = (_visible_lines(output).strip() or state.message).rpartition("\n")[2]
            raise PlayfleetError(
                f"playfleet did not run on the head of {self._api.address} (job {self.id}): "
                f"{reason}\nThe `python` on the PATH that Ray was started with needs playfleet "
                f"{__version__}, and room in its user's home."
            )
        run = json.loads(rest.partition("\n")[0])
        if run["version"] != __version__:
            raise UsageError(
                f"The cluster has playfleet {run['version']}, and this machine {__version__}. "
                "Install the same version on both."
            )
        return run["value"]


def _visible_lines(text: str) -> str:
    return "".join(line for line in text.splitlines(True) if not _HIDDEN_LINES.match(line))
