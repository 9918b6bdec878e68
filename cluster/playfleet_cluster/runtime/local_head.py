"""A helper process that holds a local Ray until its standard input closes, and then kills it all.

It runs detached from the terminal. So a terminal's signals reach only the driver, which still has
a learner to save, and a driver that is killed outright is cleaned up after.

It prints one line: Ray's address, or `REFUSED` and a sentence that says why Ray cannot start.
"""

import gc
import os
import random
import socket
import sys
import threading
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from playfleet.core import scratch
from playfleet.core.errors import PlayfleetError
from playfleet.system import native
from playfleet_cluster.runtime import compat, object_store

RUN_TAG_VARIABLE = "PLAYFLEET_FLEET"  # in the environment of all a run's processes, games too
REFUSED = "refused: "
RUNTIME_ENVS = "runtime-envs"  # an option, for a Ray whose actors may have such

# A driver keeps its log files open until it exits, and Windows then cannot delete Ray's folder.
WITHOUT_LOG_FILES = {"RAY_LOG_TO_STDERR": "1", "RAY_BACKEND_LOG_LEVEL": "fatal"}

_POLL_SECONDS = 0.2
_AGENT_PORTS = range(20_000, 32_768)  # no system gives these to outgoing connections


def kill_tagged_processes(tag: str) -> None:
    """Kill every other process with this run's tag. It looks again for any that were starting."""
    for _ in range(5):
        members = [each for each in native.marked(RUN_TAG_VARIABLE, tag) if each.pid != os.getpid()]
        for process in members:
            with suppress(psutil.Error, OSError):
                process.kill()
        if not members:
            return


def main(folder: str, driver_pid: str, *options: str) -> None:
    """Start Ray with its files in `folder`, and hold it for the driver."""
    gc.disable()  # it only imports, and waits
    try:
        native.mark_descendants(RUN_TAG_VARIABLE)
        with _ending_with(int(driver_pid)):
            _say(_start_ray(Path(folder), RUNTIME_ENVS in options))
        sys.stdin.read()
    except PlayfleetError as error:
        _say(f"{REFUSED}{error}")
    except Exception:
        traceback.print_exc()
    finally:
        _end()


def _end() -> None:
    kill_tagged_processes(os.environ[RUN_TAG_VARIABLE])
    scratch.remove_abandoned()  # with Ray's own folder, if the driver is gone
    # Ray's exit handlers would wait for what is already gone. On Windows even `os._exit`
    # runs those of its compiled library.
    psutil.Process().kill()


@contextmanager
def _ending_with(driver_pid: int) -> Iterator[None]:
    """End everything if the driver dies within this context.

    A dead driver's folder may be deleted, and a Ray that is starting in it then waits for minutes.
    This polls, since on Windows a thread that reads the standard input blocks imports.
    """
    driver, done = psutil.Process(driver_pid), threading.Event()

    def watch() -> None:
        while not done.wait(_POLL_SECONDS):
            if not native.is_alive(driver):
                _end()

    threading.Thread(target=watch, daemon=True).start()
    try:
        yield
    finally:
        done.set()


def _say(line: str) -> None:
    os.write(sys.stdout.fileno(), f"{line}\n".encode(errors="replace"))


def _start_ray(folder: Path, runtime_envs: bool) -> str:
    store = object_store.plan(folder)
    address = compat.start_head(
        folder,
        store,
        _free_agent_port(),
        after_raylet=lambda: os.environ.update(WITHOUT_LOG_FILES),
        runtime_envs=runtime_envs,
    )
    if store:
        object_store.reserve()
    return address


def _free_agent_port() -> int:
    """Find a free port for Ray's agent. 0 leaves the choice to the agent."""
    for port in random.sample(_AGENT_PORTS, 100):
        with suppress(OSError), socket.create_server(("127.0.0.1", port)):
            return port
    return 0
