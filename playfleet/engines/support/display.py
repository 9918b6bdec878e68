"""A virtual X display, for a game that draws on a machine with no screen."""

import os
import shutil
import time
from collections.abc import Sequence
from pathlib import Path

from playfleet.core.errors import PlayfleetError
from playfleet.engines.process import GameProcess
from playfleet.system import SYSTEM

START_SECONDS = 20.0


def has_screen() -> bool:
    """Whether a window can be opened."""
    return SYSTEM != "Linux" or any(map(os.environ.get, ("DISPLAY", "WAYLAND_DISPLAY")))


def has_xvfb() -> bool:
    """Whether a `VirtualDisplay` can be started. Only Linux games would draw on it."""
    return SYSTEM == "Linux" and bool(shutil.which("Xvfb"))


class VirtualDisplay:
    """An Xvfb server. Until it is closed, this process and the games that it starts draw there."""

    def __init__(self, log: Path, size: tuple[int, int], flags: Sequence[str] = ()) -> None:
        """Start Xvfb, which picks a free display and prints its number when it is ready."""
        screen = ["-screen", "0", "{}x{}x24".format(*size)]
        command = ["Xvfb", "-displayfd", "1", *screen, "-nolisten", "tcp", *flags]
        self._server = GameProcess(command, log, None)
        self._before = {name: os.environ.get(name) for name in ("DISPLAY", "WAYLAND_DISPLAY")}
        deadline = time.monotonic() + START_SECONDS
        while self._server.exit_code(wait=0.05) is None and time.monotonic() < deadline:
            if numbers := [line for line in log.read_bytes().splitlines() if line.isdigit()]:
                os.environ["DISPLAY"] = f":{int(numbers[0])}"
                os.environ.pop("WAYLAND_DISPLAY", None)
                return
        self._server.end(0)
        raise PlayfleetError(f"Xvfb did not start: {log.read_text('utf-8', 'replace')}")

    def close(self) -> None:
        """End the server, and go back to the earlier display."""
        self._server.end(0)
        os.environ.pop("DISPLAY", None)
        os.environ.update({name: value for name, value in self._before.items() if value})
