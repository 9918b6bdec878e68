"""Running the steps of `playfleet_cluster.jobs.entrypoint` from the submitting machine."""

import json
import logging
import re
import shlex
import sys
import time
from typing import Any

from playfleet import __version__
from playfleet.core.errors import PlayfleetError, UsageError
from playfleet_cluster.jobs.client import JobsApi, JobState, new_job_id
from playfleet_cluster.runtime.child_python import main_arguments

log = logging.getLogger(__name__)

ENTRY_POINT = "playfleet_cluster.jobs.entrypoint"
RESULT_PREFIX = "playfleet answers: "  # begins the line of output that holds a call's result

POLL_SECONDS = 0.5
POLLED_BYTES_PER_SECOND = 200_000  # the API gives a job's output only whole, and it grows
SAVING_SECONDS = 600  # Ray kills a job 3 s after asking it to stop, unless told otherwise

_ENVIRONMENT = {"RAY_JOB_STOP_WAIT_TIME_S": str(SAVING_SECONDS), "PYTHONUTF8": "1"}
_NOT_FOR_USERS = re.compile(
    f".*Runtime env is setting up|Running entrypoint for job |{RESULT_PREFIX}"
)


class RemoteCall:
    def __init__(self, api: JobsApi, *arguments: str) -> None:
        self.id = new_job_id()
        self.output = ""
        self._api, self._arguments = api, arguments

    def start(self) -> None:
        command = ["exec", "python", *main_arguments(ENTRY_POINT), __version__, *self._arguments]
        self._api.start(self.id, shlex.join(command), _ENVIRONMENT)

    def follow(self) -> JobState:
        """Print each line once, until the job is over. An interrupted call can be repeated."""
        while True:
            state, output = self._api.state(self.id), self._api.output(self.id)
            whole = output if state.over else output[: output.rfind("\n") + 1]
            news = whole[len(self.output) :]
            self.output += news
            sys.stdout.write(_for_users(news))
            sys.stdout.flush()
            if state.over:
                return state
            time.sleep(POLL_SECONDS + len(output) / POLLED_BYTES_PER_SECOND)

    def answer(self) -> Any:
        self.start()
        while not (state := self._api.state(self.id)).over:
            time.sleep(POLL_SECONDS)
        value = self.answer_in(self._api.output(self.id), state)
        self._api.forget(self.id)
        return value

    def answer_in(self, output: str, state: JobState) -> Any:
        _, answered, rest = output.partition(RESULT_PREFIX)
        if not answered:
            reason = (_for_users(output).strip() or state.message).rpartition("\n")[2]
            raise PlayfleetError(
                f"playfleet did not run on the head of {self._api.address} (job {self.id}): "
                f"{reason}\nThe `python` on the PATH that Ray was started with needs playfleet "
                f"{__version__}, and room in its user's home."
            )
        answer = json.loads(rest.partition("\n")[0])
        if answer["version"] != __version__:
            raise UsageError(
                f"The cluster has playfleet {answer['version']}, and this machine {__version__}. "
                "Install the same version on both."
            )
        return answer["value"]


def _for_users(text: str) -> str:
    return "".join(line for line in text.splitlines(True) if not _NOT_FOR_USERS.match(line))
