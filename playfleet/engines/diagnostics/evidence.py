"""Makes the files of an incident's folder, other than the action log."""

import os
import re
import subprocess
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime
from typing import Any

import numpy as np
from numpy.typing import NDArray

from playfleet.core.engine import Answer, Exchange
from playfleet.system import stack_command

_STACK_BYTES = 1 << 20
_STACK_SECONDS = 5
_MEMORY_ROWS = 512
_EXCEPTION = re.compile(r"(Unhandled [Ee]xception[.:] )?[\w.]*(Error|Exception)(: .*|$)")
_EXCEPTION_LINES = 20  # from a log's end; some runtimes print the stack after the exception


def timestamp(when: float) -> str:
    """Format a Unix time in the local time zone, to the millisecond."""
    return datetime.fromtimestamp(when).astimezone().isoformat(" ", "milliseconds")


def last_line(log: bytes) -> str:
    """Return a log's last line, shortened and without control characters."""
    return _printable(log.decode(errors="replace").strip().rpartition("\n")[2])


def last_exception(log: bytes) -> str:
    """Return the last line like `ValueError: ...` near the end of a log, or ""."""
    lines = log.decode(errors="replace").splitlines()[-_EXCEPTION_LINES:]
    return _printable(next(filter(_EXCEPTION.match, reversed(lines)), ""))


def _printable(line: str) -> str:
    return "".join(filter(str.isprintable, line[:200]))


def native_stack(pid: int) -> bytes:
    """Return a debugger's stack trace of the process, or the reason why there is none."""
    command = stack_command(pid)
    if command is None:
        return b"No debugger is installed. With gdb, lldb or cdb, this file holds the stacks.\n"
    try:
        return subprocess.run(
            command,
            env={**os.environ, "DEBUGINFOD_URLS": ""},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            timeout=_STACK_SECONDS,
        ).stdout[-_STACK_BYTES:]
    except (subprocess.TimeoutExpired, OSError) as error:
        return f"{error}\n".encode()


class MemoryHistory:
    """A game's memory use since its launch. When it is full, every other row is dropped."""

    def __init__(self) -> None:
        self._rows: list[tuple[float, int]] = []
        self._spacing = 0.0

    def add(self, age: float, memory: int) -> None:
        """Record `memory` bytes at `age` seconds after the launch."""
        if len(self._rows) > 1 and self._rows[-1][0] - self._rows[-2][0] < self._spacing:
            self._rows.pop()  # it was only kept for being the latest
        self._rows.append((age, memory))
        if len(self._rows) > _MEMORY_ROWS:
            self._rows = self._rows[::2]
            self._spacing = age / len(self._rows)

    def table(self) -> bytes:
        """Return the history as CSV."""
        rows = "".join(f"{age:.1f},{memory / 1e6:.1f}\n" for age, memory in self._rows)
        return f"seconds,resident_mb\n{rows}".encode()


@dataclass(slots=True)
class RecentExchange:
    """An exchange and its answer, kept in case they turn out to be among the last."""

    number: int
    when: float
    exchange: Exchange
    answer: Answer | None = None


def describe_exchanges(latest: Iterable[RecentExchange]) -> bytes:
    """Format exchanges and their answers as the text of `exchanges.txt`."""
    lines = []
    for recent in latest:
        lines.append(f"Exchange {recent.number}, at {timestamp(recent.when)}")
        for reports in recent.exchange.reports:
            state = "ask for decisions" if reports.deciding else "have ended an episode"
            lines.append(f"  {reports.spec.name}, team {reports.team}: {len(reports.ids)} {state}")
            lines += [_row("ids", np.array(reports.ids)), _row("rewards", reports.rewards)]
            for sensor, values in enumerate(reports.observations):
                lines.append(_row(f"sensor {sensor}", values))
        lines += _describe_answer(recent.answer)
    return "".join(f"{line}\n" for line in lines).encode()


def _describe_answer(answer: Answer | None) -> list[str]:
    if answer is None:
        return ["  Not answered"]
    lines = ["  Answered with a reset" if answer.reset else "  Answered"]
    if answer.parameters is not None:
        lines.append(f"    parameters: {dict(answer.parameters)}")
    for actions in answer.actions:
        both: dict[str, NDArray[Any]] = {
            "continuous": actions.continuous,
            "discrete": actions.discrete,
        }
        lines += [_row(name, values) for name, values in both.items() if values.size]
    return lines


def _row(name: str, values: NDArray[Any]) -> str:
    label = f"    {name}: "
    return label + np.array2string(values, 120, 5, prefix=label, threshold=200, edgeitems=2)
