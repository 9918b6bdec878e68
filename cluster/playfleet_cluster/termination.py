"""How a run ends: its result, and the signals and requests that can stop it."""

import signal
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from types import FrameType

from playfleet.core.errors import PlayfleetError
from playfleet.runs.summary import Limit, Status
from playfleet.settings.schema import CheckpointSettings
from playfleet.system import native

IMPATIENCE_SECONDS = 3  # a Ctrl-C sooner than this after the first is a slip of the finger

_EXIT_CODES = {"SIGHUP": 129, "SIGINT": 130, "SIGTERM": 143, "SIGBREAK": 130}
_KEYS = {"SIGINT": "Ctrl-C", "SIGBREAK": "Ctrl-Break"}


@dataclass(frozen=True, slots=True)
class RunResult:
    """How a run or an evaluation has ended."""

    status: Status
    exit_code: int
    message: str = ""
    error: BaseException | None = None
    limit: Limit = "max_steps"  # the one that was reached, if it has finished

    @classmethod
    def early(cls, limit: Limit, message: str) -> "RunResult":
        """Finished at a limit other than `max_steps`."""
        return cls(
            "finished", 0, f"{message} To train on, raise {limit} and --resume.", limit=limit
        )

    @classmethod
    def failure(cls, error: BaseException) -> "RunResult":
        """Failed with this error. One that is not playfleet's own is called unexpected."""
        if isinstance(error, PlayfleetError):
            return cls("failed", 1, str(error), error)
        last_line = str(error).strip().rpartition("\n")[2].rstrip(".")
        return cls("failed", 1, f"Unexpected {type(error).__name__}: {last_line}.", error)

    @classmethod
    def by_signal(cls, name: str) -> "RunResult":
        """Interrupted by the signal of this name."""
        return cls("interrupted", _EXIT_CODES[name], f"Stopped by {_KEYS.get(name, name)}.")


def resume_advice(checkpoint_settings: CheckpointSettings) -> str:
    """Say how to resume. `--resume` is refused beside `--auto-resume` or `--force`."""
    if checkpoint_settings.auto_resume:
        return "repeat the command, whose --auto-resume acts as --resume"
    return "repeat the command with --resume" + " in place of --force" * checkpoint_settings.force


StopCheck = Callable[[], RunResult | None]
"""Asked often whether anything, such as a signal, ends the work."""


class Interruptions:
    """Notices signals, the closing of a Windows console, and `playfleet stop`."""

    def __init__(self, stop_request: Path) -> None:
        self._stop_request = stop_request
        self._first: tuple[RunResult, float] | None = None
        signals = [signal.Signals[name] for name in _EXIT_CODES if hasattr(signal, name)]
        self._before = {number: signal.getsignal(number) for number in signals}

    def pending(self) -> RunResult | None:
        """The result of the first interruption, if one has come."""
        if self._first:
            return self._first[0]
        if native.console_is_closing():
            return RunResult(
                "interrupted", _EXIT_CODES["SIGHUP"], "Stopped by closing the console."
            )
        if self._stop_request.exists():
            return RunResult("interrupted", _EXIT_CODES["SIGTERM"], "Stopped by playfleet stop.")
        return None

    @contextmanager
    def caught(self) -> Iterator[None]:
        """Catch the signals within this block, and restore their handlers afterwards."""
        self.catch()
        try:
            yield
        finally:
            for number, handler in self._before.items():
                signal.signal(number, handler)

    def catch(self) -> None:
        """Install the handlers. Call it again after a library has installed its own."""
        for number, handler in self._before.items():
            if not (number.name == "SIGHUP" and handler is signal.SIG_IGN):  # as under nohup
                signal.signal(number, self._note)
        native.outlast_console()

    def _note(self, number: int, _frame: FrameType | None = None) -> None:
        if self._first is None:
            self._first = RunResult.by_signal(signal.Signals(number).name), time.monotonic()
        elif number == signal.SIGINT and time.monotonic() > self._first[1] + IMPATIENCE_SECONDS:
            raise KeyboardInterrupt
