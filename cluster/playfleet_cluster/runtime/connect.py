"""The Ray that a run uses: a private one, or a cluster that is already there."""

import logging
import re
import socket
import sys
from pathlib import Path
from typing import Any, Protocol

from tenacity import RetryCallState, Retrying, retry_if_exception_type, stop_after_delay, wait_fixed

from playfleet.core.errors import PlayfleetError
from playfleet.settings.schema import RunSettings
from playfleet_cluster.runtime.local import LocalRay, connect_quietly

log = logging.getLogger(__name__)

JOBS_PORT = 8265
PROBE_SECONDS = 5


class RayConnection(Protocol):
    """A Ray that a command can connect to, and watch."""

    def connect(self, **options: Any) -> None:
        """Connect this process. The `options` are `ray.init`'s."""

    def dead_process(self) -> str | None:
        """Name a process of Ray's that has died, and without which no actor lives."""

    def shortage(self) -> str | None:
        """A sentence that names a folder of Ray's that has filled up."""

    def close(self) -> None:
        """Disconnect, and end whatever was started for this command."""


class ClusterRay:
    """A cluster that is already running, of which this machine is a node."""

    def __init__(self, address: str, timeout: float) -> None:
        self._address, self._timeout = address, timeout

    def connect(self, **options: Any) -> None:
        """Join the cluster, or raise PlayfleetError with what to check."""
        if head := re.fullmatch(r"\[?([^/\]]+)\]?:(\d{1,5})", self._address):
            self._probe_port(head[1], int(head[2]))
        try:
            connect_quietly(self._address, **options)
        except Exception as error:  # Ray raises several types, the plain one among them
            raise PlayfleetError(
                f"The Ray cluster at '{self._address}' cannot be joined. Check that it is running, "
                "and that this machine is one of its nodes; from any other, use --address "
                f"http://HEAD:8265. Ray says: {error}"
            ) from error

    def _probe_port(self, host: str, port: int) -> None:
        """Check that something listens there. Ray would try a wrong address for many minutes."""
        if port == JOBS_PORT:
            raise PlayfleetError(
                f"{port} is the port of Ray's Jobs API. Write --address http://{self._address}, "
                "or on one of the cluster's nodes --address auto."
            )
        retrying = Retrying(
            retry=retry_if_exception_type(OSError),
            stop=stop_after_delay(self._timeout),
            wait=wait_fixed(1),
            before_sleep=self._warn_of_silence,
            reraise=True,
        )
        try:
            retrying(socket.create_connection, (host, port), PROBE_SECONDS).close()
        except OSError as error:
            raise PlayfleetError(
                f"No Ray cluster answers at {self._address} ({error.strerror or error}). Check the "
                "host and the port, 6379 as a rule. For a head that starts slowly, raise "
                "--timeout-wait."
            ) from error

    def _warn_of_silence(self, attempts: RetryCallState) -> None:
        if attempts.attempt_number == 1:
            log.warning("Nothing answers at %s. Trying for %g s.", self._address, self._timeout)

    def dead_process(self) -> None:
        """None, since the driver dies with its head, and whatever started it starts it again."""

    def shortage(self) -> None:
        """None, since the nodes' disks are the cluster's own concern."""

    def close(self) -> None:
        """Disconnect, which ends this command's actors."""
        if "ray" in sys.modules:
            sys.modules["ray"].shutdown()


def put(value: object) -> Any:
    """Store a value in Ray's object store, and return its reference."""
    import ray  # which reads its environment when it is imported, and so not before it is opened

    return ray.put(value)


def open_ray(settings: RunSettings, logs: Path, runtime_envs: bool) -> RayConnection:
    """The cluster that the settings name, or else a private Ray, which begins to start."""
    address = settings.fleet_settings.address
    if address:
        return ClusterRay(address, settings.env_settings.timeout_wait)
    return LocalRay(logs / "ray.log", runtime_envs)
