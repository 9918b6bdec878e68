"""A private Ray on loopback, which makes no outward request and does not outlive the command."""

import importlib
import logging
import os
import re
import secrets
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil

from playfleet.core import scratch
from playfleet.core.child_python import main_arguments
from playfleet.core.errors import PlayfleetError, UsageError
from playfleet.engines.support.logs import end_of
from playfleet.system import native
from playfleet_cluster.runtime import compat, local_head, object_store

ATTEMPTS = 3  # on a loaded machine Ray gives up on its own helpers, now and then

_ERROR_FILES = re.compile(r"(raylet|gcs_server|\w+_agent)\.err")
_ERROR_LINE = re.compile(r"^.*(?:Check failed|Failed to|\w+(?:Error|Exception):).*", re.MULTILINE)

_ENVIRONMENT = {
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # 127.0.0.1, in place of a probe toward public DNS
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_AUTH_MODE": "token",  # other users of this machine cannot run code in our Ray
    "RAY_AUTH_TOKEN": secrets.token_hex(32),  # one for each process, since Ray keeps the first
    "RAY_worker_niceness": "0",  # games would inherit Ray's 15
    "RAY_EXPERIMENTAL_NOSET_CUDA_VISIBLE_DEVICES": "1",  # the user's GPUs stay as they are
    "RAY_task_events_report_interval_ms": "0",  # a history of calls that nothing here reads
    "RAY_enable_metrics_collection": "0",
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",  # under `uv run` it would upload the current folder
    "SPT_NOENV": "1",  # Ray's process titles would overwrite the tag
    **local_head.WITHOUT_LOG_FILES,
}
# For Ray's own processes. The user's values come first.
_HEAD_DEFAULTS = {
    "RAY_gcs_server_port_wait_time_s": "120",  # a cold disk and a virus scanner make a start slow
    "RAY_agent_register_timeout_ms": "300000",
    "RAY_worker_register_timeout_seconds": "300",
    "RAY_local_fs_capacity_threshold": "1",  # or it takes a large disk for full at 95%
    "RAY_ROTATION_MAX_BYTES": str(16 * 2**20),
    "RAY_ROTATION_BACKUP_COUNT": "1",
}
_DEFAULTS = {
    "RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO": "0",  # or an older Ray prints a tip
    "RAY_CLIENT_MODE": "0",  # Ray sets these two itself, late
    "PYTHONBREAKPOINT": "",
}


def set_ray_environment(private: bool) -> None:
    """Set Ray's environment variables; with `private`, those of a local Ray too.

    Call it before Ray is imported, and before starting a thread that works in native code: a new
    variable makes the C library free the list that such a thread may be reading.
    """
    for name, value in _DEFAULTS.items():
        os.environ.setdefault(name, value)
    if private:
        os.environ.update(_ENVIRONMENT)


def check_machine() -> None:
    """Refuse what would keep a local Ray from starting, before anything is changed."""
    _python()
    _temp_folder()


def _python() -> str:
    if python := native.python_for_ray():
        return python
    raise UsageError(
        f"Ray cannot start this Python, since its path or that of its packages has an & or a "
        f"character outside Windows' code page: {sys.executable}. Make the environment in a plain "
        "folder. For bootstrap.py, set PLAYFLEET_VENV to one, such as C:\\playfleet-venv."
    )


def _temp_folder() -> Path:
    folders = scratch.temp_folders()
    if usable := list(filter(None, map(native.temp_for_ray, folders))):
        return scratch.first_with_space(usable)
    raise UsageError(
        f"Ray needs a temporary folder whose path {native.RAY_TEMP_RULE}, and there is only "
        f"{', '.join(map(str, folders))}. Set TMPDIR to such a folder."
    )


def connect_quietly(address: str, **options: Any) -> None:
    """Connect this process to a Ray, with its logging off. The `options` are `ray.init`'s."""
    set_ray_environment(private=False)
    import ray

    compat.silence_actor_deaths()  # an incident says the same in a sentence
    options |= {"logging_level": logging.ERROR, "log_to_driver": False}
    ray.init(address, job_config=compat.job_config(), **options)


class LocalRay:
    """A Ray of this command's own, which a helper process holds.

    Make one before Ray is imported: Ray reads its environment then, and the head starts meanwhile.
    """

    def __init__(self, log: Path, runtime_envs: bool = False) -> None:
        """`log` gets the head's output, and the errors of Ray's processes if it fails.

        With `runtime_envs`, its actors may have runtime environments, and it starts more slowly.
        """
        self._log = log
        self._options = [local_head.RUNTIME_ENVS] * (runtime_envs or compat.adds_runtime_env())
        set_ray_environment(private=True)
        self._daemons: list[psutil.Process] = []
        self._launch()

    def connect(self, **options: Any) -> None:
        """Wait for the head, and connect to it. The `options` are `ray.init`'s."""
        importlib.import_module("ray")  # while the head starts
        address = self._wait_for_address()
        root = psutil.Process(self._head.pid)
        vital = ("raylet", "gcs_server")
        self._daemons = [root, *(p for p in root.children(True) if p.name().startswith(vital))]
        with native.libraries_silenced():  # Ray announces its log level
            connect_quietly(address, **options)

    def dead_process(self) -> str | None:
        """The name of a process of Ray's that has died, without which no actor lives."""
        dead = (daemon for daemon in self._daemons if not native.is_alive(daemon))
        return next((f"process {daemon.pid}" for daemon in dead), None)

    def shortage(self) -> str | None:
        """A sentence that names a folder of Ray's that has filled up.

        Ray's own errors count too, since a raylet that dies of a full disk frees its files.
        """
        full = [each for each in self._folders if scratch.free_bytes(each) < scratch.MIN_FREE_BYTES]
        if not full and b"No space left on device" not in self._errors():
            return None
        folder = (full or self._folders)[0]
        return f"{folder} is full, and Ray keeps its files there. Free some room in it."

    def close(self) -> None:
        """Kill Ray and every process that it started, and delete its folder."""
        if self.dead_process():
            self._keep_errors()
        elif "ray" in sys.modules:
            sys.modules["ray"].shutdown()
        self._stop()

    def _wait_for_address(self) -> str:
        for attempt in range(ATTEMPTS):
            if attempt:
                self._stop()
                self._launch()
            assert self._head.stdout
            line = str(self._head.stdout.readline()).strip()
            if line.startswith(local_head.REFUSED):
                raise PlayfleetError(line.removeprefix(local_head.REFUSED))
            if line:
                return line
            errors = self._keep_errors()
        cause = self.shortage() or _first_error(errors, self._log)
        raise PlayfleetError(f"Ray did not start. {cause} Its errors are in {self._log}.")

    def _launch(self) -> None:
        python, self._scratch = _python(), scratch.Scratch(_temp_folder())
        self._folders = [self._scratch.path.parent]
        if scratch.free_bytes(object_store.SHARED_MEMORY) >= object_store.SMALL_BYTES:
            self._folders.append(object_store.SHARED_MEMORY)
        self._tag = secrets.token_hex(8)
        inherited = {n: v for n, v in os.environ.items() if n not in local_head.WITHOUT_LOG_FILES}
        defaults = {n: v for n, v in _HEAD_DEFAULTS.items() if n not in os.environ}
        with self._log.open("ab") as log:
            self._head = subprocess.Popen(
                [
                    python,
                    *main_arguments(local_head.__name__),
                    str(self._scratch.path),
                    str(os.getpid()),
                    *self._options,
                ],
                env=native.environment_for_ray(
                    {**defaults, **inherited, local_head.RUN_TAG_VARIABLE: self._tag}
                ),
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                encoding="utf-8",
                **native.DETACHED,
            )

    def _errors(self) -> bytes:
        """The ends of Ray's own error files, each under its name."""
        logs = sorted(self._scratch.path.glob("session_2*/logs/*"), reverse=True)
        ends = {path.name: end_of(path) for path in logs if _ERROR_FILES.fullmatch(path.name)}
        return b"".join(b"\n==> %s <==\n%s" % (n.encode(), e) for n, e in ends.items() if e)

    def _keep_errors(self) -> str:
        """Add Ray's errors to the log, since its folder will be deleted."""
        errors = self._errors()
        with suppress(OSError), self._log.open("ab") as log:
            log.write(errors)
        return errors.decode(errors="replace")

    def _stop(self) -> None:
        local_head.kill_tagged_processes(self._tag)
        with self._head:
            self._head.kill()  # if it had yet to tag itself
        self._scratch.remove()
        scratch.remove_abandoned()  # the workers' own


def _first_error(errors: str, log: Path) -> str:
    """The first error of Ray's processes, or else the head's last, which is often a timeout."""
    of_the_head = _ERROR_LINE.findall(end_of(log).decode(errors="replace"))[-1:]
    for line in _ERROR_LINE.findall(errors) or of_the_head:
        return f"It says: {line.strip().rstrip('.')[:400]}."
    return "Check that no firewall or virus scanner keeps Python from listening on 127.0.0.1."
