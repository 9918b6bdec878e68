"""A game process that we launched: its logs, its use of memory and CPU, and its end."""

import os
import subprocess
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

from playfleet.engines.support.logs import LiveLog, end_of, shorten
from playfleet.system import native

_REAPING_SECONDS = 5.0  # a killed process can be stuck in a graphics driver for good
_LISTING_INTERVAL = 60.0
_BOUNDING_INTERVAL = 0.1


@dataclass(frozen=True, slots=True)
class Usage:
    """The memory and CPU time of a process and its descendants."""

    memory: int = 0  # resident bytes
    cpu_seconds: float = 0.0
    largest: int | None = None  # the pid with the most memory: the game, not its wrapper script
    suspended: bool = False


class GameProcess:
    """A game and all that it starts, in a process group that dies with the worker."""

    def __init__(self, command: Sequence[str], output: Path, log: Path | None) -> None:
        """Launch the game. Raises OSError.

        `output` receives its stdout and stderr, and `log` is a file that the game writes itself.
        Both are limited in size, except a `log` in another folder, which the user must have chosen.
        """
        self.command, self.output, self.log = command, output, log
        output.parent.mkdir(parents=True, exist_ok=True)
        rotate_log(output)
        output.write_bytes(b"")
        with native.open_for_appending(output) as file:
            self._group = native.ProcessGroup(command, _environment(), file)
        self.pid = self._group.leader.pid
        self._logs = {output: LiveLog(output, appended=True)}
        if log and log.parent.absolute() == output.parent.absolute():
            self._logs[log] = LiveLog(log, appended=False)
        self.unbounded_bytes = 0  # of its logs that cannot be truncated
        self._ended = threading.Event()
        threading.Thread(target=self._bound_logs, daemon=True).start()
        self._members: list[psutil.Process] = []
        self._started = self._listing_due = time.monotonic()

    def exit_code(self, wait: float = 0.0) -> int | None:
        """Return the exit code, or None if the game is still running after `wait` seconds."""
        if wait:
            with suppress(subprocess.TimeoutExpired):
                self._group.leader.wait(wait)
        return self._group.leader.poll()

    def usage(self, routine: bool = False) -> Usage:
        """Measure the game and its descendants.

        Finding them reads every process on the machine, so a `routine` call mostly reuses the last
        list.
        """
        now = time.monotonic()
        if self.exit_code() is not None:
            self._members = []
        elif not routine or now >= self._listing_due:
            self._listing_due = now + min(now - self._started, _LISTING_INTERVAL)
            with suppress(psutil.Error):
                head = psutil.Process(self.pid)
                self._members = [head, *head.children(recursive=True)]
        memory, cpu_seconds, suspended = {}, 0.0, False
        for member in self._members:
            with suppress(psutil.Error), member.oneshot():
                memory[member.pid] = member.memory_info().rss
                cpu_seconds += sum(member.cpu_times()[:2])
                suspended |= member.status() in (psutil.STATUS_STOPPED, psutil.STATUS_TRACING_STOP)
        largest = max(memory, key=memory.__getitem__, default=None)
        return Usage(sum(memory.values()), cpu_seconds, largest, suspended)

    def end(self, grace: float) -> None:
        """Wait `grace` seconds for it to exit, then kill it and its descendants. Idempotent."""
        if self._ended.is_set():
            return
        self._ended.set()
        try:
            self.exit_code(grace)
        finally:
            self._group.kill()
        self.exit_code(_REAPING_SECONDS)
        for log in self._logs.values():
            log.close()

    def end_of(self, log: Path | None) -> bytes:
        """Return the last bytes of `output` or `log`, or none if there is no such file."""
        return self._logs[log].end() if log in self._logs else end_of(log)

    def _bound_logs(self) -> None:
        while not self._ended.wait(_BOUNDING_INTERVAL):
            self.unbounded_bytes = sum(log.bound() for log in self._logs.values())


def rotate_log(log: Path) -> None:
    """Rename the previous launch's log to `-prev`, so that it is not taken for this one's."""
    shorten(log)  # a worker that was killed has not done so
    with suppress(OSError):  # there is none, or Windows has it open
        log.replace(log.with_stem(f"{log.stem}-prev"))


def _environment() -> dict[str, str]:
    """Ours, but with no proxy for loopback: Unity's gRPC sends even `localhost` through one."""
    environment = dict(os.environ)
    inherited = environment.get("no_proxy") or environment.get("NO_PROXY")
    environment["no_proxy"] = ",".join(filter(None, [inherited, "localhost,127.0.0.1"]))
    return environment
