"""A game that we launched: its logs, its use of the machine, and its end."""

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
    """Of a process and its descendants."""

    memory: int = 0  # resident bytes
    cpu_seconds: float = 0.0
    largest: int | None = None  # the pid with the most memory: the game, not its wrapper script
    suspended: bool = False


class GameProcess:
    def __init__(self, command: Sequence[str], output: Path, log: Path | None) -> None:
        """`output` takes stdout and stderr; the game writes `log` itself. Raises OSError.

        Both have a bound, unless `log` lies in another folder, and so is one that the user chose.
        """
        self.command, self.output, self.log = command, output, log
        output.parent.mkdir(parents=True, exist_ok=True)
        rotate_log(output)
        output.write_bytes(b"")
        with native.open_for_appending(output) as file:
            self._group = native.ProcessGroup(command, _environment(), file)
        self.pid = self._group.head.pid
        self._logs = {output: LiveLog(output, appended=True)}
        if log and log.parent.absolute() == output.parent.absolute():
            self._logs[log] = LiveLog(log, appended=False)
        self.unbounded_bytes = 0  # of its logs that cannot be truncated
        self._ended = threading.Event()
        threading.Thread(target=self._bound_logs, daemon=True).start()
        self._members: list[psutil.Process] = []
        self._started = self._listing_due = time.monotonic()

    def exit_code(self, wait: float = 0.0) -> int | None:
        """None if it is still running after `wait` seconds."""
        if wait:
            with suppress(subprocess.TimeoutExpired):
                self._group.head.wait(wait)
        return self._group.head.poll()

    def usage(self, routine: bool = False) -> Usage:
        """Finding descendants reads every process of the machine: a `routine` call seldom does."""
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
        """Give it `grace` seconds to exit, then kill it and all that it started. Idempotent."""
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
        """The last bytes of `output` or `log`. Empty if there is no such file."""
        return self._logs[log].end() if log in self._logs else end_of(log)

    def _bound_logs(self) -> None:
        while not self._ended.wait(_BOUNDING_INTERVAL):
            self.unbounded_bytes = sum(log.bound() for log in self._logs.values())


def rotate_log(log: Path) -> None:
    """Keep the previous life's log, which also keeps it out of this life's evidence."""
    shorten(log)  # if that life's worker was killed
    with suppress(OSError):  # there is none, or Windows has it open
        log.replace(log.with_stem(f"{log.stem}-prev"))


def _environment() -> dict[str, str]:
    """Ours, but with no proxy for loopback: Unity's gRPC sends even `localhost` through one."""
    environment = dict(os.environ)
    inherited = environment.get("no_proxy") or environment.get("NO_PROXY")
    environment["no_proxy"] = ",".join(filter(None, [inherited, "localhost,127.0.0.1"]))
    return environment
