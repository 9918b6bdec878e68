"""A private Ray on loopback, which makes no outward request and does not outlive the command."""

import importlib
import logging
import os
import secrets
import shutil
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil

from cluster import head
from playfleet.core.errors import PlayfleetError

ATTEMPTS = 3  # on a loaded machine Ray gives up on its own helpers, now and then
LONGEST_TEMP_PATH = 25  # Ray puts sockets 75 characters below it, and their paths end at 103

_ENVIRONMENT = {
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # 127.0.0.1, in place of a probe toward public DNS
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_AUTH_MODE": "token",  # other users of this machine cannot run code in our Ray
    "RAY_AUTH_TOKEN": secrets.token_hex(32),  # one for each process, since Ray keeps the first
    "RAY_worker_niceness": "0",  # games would inherit Ray's 15
    "RAY_EXPERIMENTAL_NOSET_CUDA_VISIBLE_DEVICES": "1",  # the user's GPUs stay as they are
    "RAY_task_events_report_interval_ms": "0",  # a history of calls that nothing here reads
    "RAY_enable_metrics_collection": "0",
    "SPT_NOENV": "1",  # Ray's process titles would overwrite the mark
}
_DEFAULTS = {
    "RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO": "0",  # or an older Ray prints a tip
    "RAY_CLIENT_MODE": "0",  # Ray sets these two itself, late
    "PYTHONBREAKPOINT": "",
}


def settle_environment(private: bool) -> None:
    """Add every variable now. Call it before starting a thread that works in native code.

    A new variable makes the C library free the list that such a thread may be reading.
    """
    for name, value in _DEFAULTS.items():
        os.environ.setdefault(name, value)
    if private:
        os.environ.update(_ENVIRONMENT)


def connect_quietly(address: str, **options: Any) -> None:
    settle_environment(private=False)
    import ray

    # Ray would print a paragraph about each actor that ends. An incident says it in a sentence.
    vars(ray._private.worker)["_worker_logs_enabled"] = False
    ray.init(address, logging_level=logging.ERROR, log_to_driver=False, **options)


class LocalRay:
    """Make one before Ray is imported: Ray reads its environment then, and starts meanwhile."""

    def __init__(self, log: Path) -> None:
        self._log = log
        settle_environment(private=True)
        self._daemons: list[psutil.Process] = []
        self._launch()

    def connect(self, **options: Any) -> None:
        importlib.import_module("ray")  # while the head starts
        for attempt in range(ATTEMPTS):
            if attempt:
                self._stop()
                self._launch()
            assert self._head.stdout
            if address := self._head.stdout.readline().strip():
                break
        else:
            raise PlayfleetError(f"Ray did not start. See {self._log}, and try playfleet doctor.")
        root = psutil.Process(self._head.pid)
        vital = ("raylet", "gcs_server")
        self._daemons = [root, *(p for p in root.children(True) if p.name().startswith(vital))]
        connect_quietly(address, **options)

    def casualty(self) -> str | None:
        """The name of a process of Ray's that has died, without which no actor lives."""
        for daemon in self._daemons:
            with suppress(psutil.Error):
                if daemon.is_running() and daemon.status() != psutil.STATUS_ZOMBIE:
                    continue
            return f"process {daemon.pid}"
        return None

    def close(self) -> None:
        if "ray" in sys.modules and not self.casualty():
            sys.modules["ray"].shutdown()
        self._stop()

    def _launch(self) -> None:
        short = sys.platform == "win32" or len(tempfile.gettempdir()) <= LONGEST_TEMP_PATH
        self._scratch = tempfile.mkdtemp(prefix="pf-", dir=None if short else "/tmp")
        self._mark = secrets.token_hex(8)
        apart: dict[str, Any] = {"start_new_session": True}
        if sys.platform == "win32":
            apart = {"creationflags": subprocess.CREATE_NEW_PROCESS_GROUP}
        with self._log.open("ab") as log:
            self._head = subprocess.Popen(
                [sys.executable, head.__file__, self._scratch, str(os.getpid())],
                env={**os.environ, head.MARK: self._mark},
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                text=True,
                **apart,
            )

    def _stop(self) -> None:
        head.sweep(self._mark, spared=set())
        self._head.communicate()
        shutil.rmtree(self._scratch, ignore_errors=True)
