"""Holds a local Ray for as long as its standard input is open, then ends all that it started.

It runs as a script in a session of its own. So a terminal's signals reach only the driver, which
still has a learner to save, and a driver that is killed outright is cleaned up after.
"""

import os
import shutil
import sys
import traceback
from contextlib import suppress
from typing import Any
from unittest import mock

import psutil

MARK = "PLAYFLEET_FLEET"  # in the environment of each of a fleet's processes, games included


def sweep(mark: str, spared: set[int]) -> None:
    """Kill this fleet's processes. Looking again catches any that were being started."""
    for _ in range(5):
        killed = 0
        for process in psutil.process_iter():
            with suppress(psutil.Error, OSError):
                if process.pid not in spared and process.environ().get(MARK) == mark:
                    process.kill()
                    killed += 1
        if not killed:
            return


def main(scratch: str, driver: int) -> None:
    try:
        import ray

        # The API server asks cloud metadata services where it is, even with the dashboard off.
        # The autoscaler and the log forwarder have no work here, and each is a Python to start.
        unwanted: dict[str, Any] = dict.fromkeys(
            ("start_api_server", "start_monitor", "start_log_monitor"), mock.DEFAULT
        )
        # The node's agent then starts as it does without ray[default], in half the time.
        bare = mock.patch("ray._private.utils.get_dashboard_dependency_error", create=True)
        with mock.patch.multiple("ray._private.node.Node", **unwanted), bare:
            context = ray.init(
                address="local", include_dashboard=False, log_to_driver=False, _temp_dir=scratch
            )
        print(context.address_info["gcs_address"], flush=True)  # type: ignore[attr-defined]
        sys.stdin.read()
    except Exception:
        traceback.print_exc()
    finally:
        sweep(os.environ[MARK], {os.getpid(), os.getppid(), driver})
        shutil.rmtree(scratch, ignore_errors=True)
        os._exit(0)  # Ray's own exit handlers would wait for what is already gone


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]))
