"""Holds a local Ray for as long as its standard input is open, then ends all that it started.

It runs detached from the terminal. So a terminal's signals reach only the driver, which still has
a learner to save, and a driver that is killed outright is cleaned up after.

It prints one line: Ray's address, or `REFUSED` and a sentence that says why Ray cannot start.
"""

import os
import random
import socket
import sys
import traceback
from contextlib import suppress
from pathlib import Path
from typing import Any
from unittest import mock

import psutil

from playfleet.core import scratch
from playfleet.core.errors import PlayfleetError
from playfleet.system import native
from playfleet_cluster.runtime import object_store

RUN_TAG_VARIABLE = (
    "PLAYFLEET_FLEET"  # in the environment of each of a fleet's processes, games included
)
REFUSED = "refused: "

# A driver keeps its log files open until it exits, and Windows then cannot delete Ray's folder.
WITHOUT_LOG_FILES = {"RAY_LOG_TO_STDERR": "1", "RAY_BACKEND_LOG_LEVEL": "fatal"}

_AGENT_PORTS = range(20_000, 32_768)  # no system gives these to outgoing connections


def kill_tagged_processes(mark: str) -> None:
    """Kill this fleet's other processes. Looking again catches any that were being started."""
    for _ in range(5):
        members = [
            each for each in native.marked(RUN_TAG_VARIABLE, mark) if each.pid != os.getpid()
        ]
        for process in members:
            with suppress(psutil.Error, OSError):
                process.kill()
        if not members:
            return


def main(folder: str) -> None:
    try:
        native.mark_descendants(RUN_TAG_VARIABLE)
        _say(_start_ray(Path(folder)))
        sys.stdin.read()
    except PlayfleetError as error:
        _say(f"{REFUSED}{error}")
    except Exception:
        traceback.print_exc()
    finally:
        kill_tagged_processes(os.environ[RUN_TAG_VARIABLE])
        scratch.remove_abandoned()  # with Ray's own folder, if the driver is gone
        os._exit(0)  # Ray's own exit handlers would wait for what is already gone


def _say(line: str) -> None:
    os.write(sys.stdout.fileno(), f"{line}\n".encode(errors="replace"))


def _start_ray(folder: Path) -> str:
    import ray
    from ray._private.node import Node

    store, start_raylet = object_store.plan(folder), Node.start_raylet

    def start_last_process(node: Any, *arguments: Any, **keywords: Any) -> None:
        _settle_agent_ports(node)
        start_raylet(node, *arguments, **keywords)
        os.environ.update(WITHOUT_LOG_FILES)

    # The API server asks cloud metadata services where it is, even with the dashboard off.
    # The autoscaler and the log forwarder have no work here, and each is a Python to start.
    unwanted: dict[str, Any] = dict.fromkeys(
        ("start_api_server", "start_monitor", "start_log_monitor"), mock.DEFAULT
    )
    # The node's agent then starts as it does without ray[default], in half the time.
    bare = mock.patch("ray._private.utils.get_dashboard_dependency_error", create=True)
    with mock.patch.multiple(Node, start_raylet=start_last_process, **unwanted), bare:
        context = ray.init(
            address="local",
            include_dashboard=False,
            log_to_driver=False,
            _temp_dir=str(folder),
            **store,
        )
    if store:
        object_store.reserve()
    return str(context.address_info["gcs_address"])  # type: ignore[attr-defined]


def _settle_agent_ports(node: Any) -> None:
    """The raylet aborts unless its agents name their ports within 15 s, and a cold start is slower.

    So it is told them beforehand. -1 is what the node's agent names for a service that it lacks.
    """
    from ray._raylet import persist_port  # type: ignore[attr-defined]

    node._ray_params.runtime_env_agent_port = _free_agent_port()
    for name in ("metrics_agent_port", "metrics_export_port", "dashboard_agent_listen_port"):
        persist_port(node.get_session_dir_path(), node.node_id, name, -1)


def _free_agent_port() -> int:
    """0 leaves the choice to the agent."""
    for port in random.sample(_AGENT_PORTS, 100):
        with suppress(OSError), socket.create_server(("127.0.0.1", port)):
            return port
    return 0
