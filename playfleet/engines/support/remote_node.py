"""Sets up a game on a cluster's node, which shares neither disk nor screen with the user."""

import os
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from playfleet.core.errors import PlayfleetError
from playfleet.core.lease import LogPiece
from playfleet.core.scratch import Scratch
from playfleet.engines.launch import Launch
from playfleet.engines.notices import Notices
from playfleet.engines.support.display import VirtualDisplay, has_xvfb

LOGS_EVERY_SECONDS = 5.0
MAX_LOG_PIECE_BYTES = 2**20  # a game that writes more than this in between has the start left out
DISPLAY_SIZE = 1280, 1024


class RemoteNodeSetup:
    """Gives a worker's game a log folder, its side channels' files and a virtual display."""

    def __init__(self) -> None:
        self._scratch: Scratch | None = None
        self._display: VirtualDisplay | None = None
        self._sent: dict[Path, int] = {}
        self._sent_at = 0.0
        self._notices = Notices()

    def prepare(self, launch: Launch, plugins: Mapping[str, bytes]) -> Launch:
        """Return the launch with this node's paths. `plugins` has the side channels' files."""
        self._scratch = Scratch()
        folder = self._scratch.path
        settings = launch.settings.model_copy(deep=True)
        channels = settings.fleet_settings.side_channels
        for index, reference in enumerate(channels):
            if reference in plugins:
                path = folder / f"channel_{index}.py"
                path.write_bytes(plugins[reference])
                channels[index] = f"{path}:{reference.rpartition(':')[2]}"
        if launch.draws and not os.environ.get("DISPLAY"):
            self._open_display(folder / "display.txt")
        return replace(launch, settings=settings, log_dir=folder)

    def notices(self) -> list[str]:
        """Remove and return the warnings about the display."""
        return self._notices.take()

    def logs(self, last: bool = False) -> list[LogPiece]:
        """Return what the game has logged since the last time, at most every few seconds.

        The `last` call always reads the logs, and then deletes them.
        """
        due = last or time.monotonic() >= self._sent_at + LOGS_EVERY_SECONDS
        if not (self._scratch and due):
            return []
        self._sent_at, pieces = time.monotonic(), []
        for path in self._scratch.path.glob("*.log"):
            with suppress(OSError), path.open("rb") as file:
                size, sent = os.fstat(file.fileno()).st_size, self._sent.get(path, 0)
                truncated = size < sent
                file.seek(max(0 if truncated else sent, size - MAX_LOG_PIECE_BYTES))
                if content := file.read(MAX_LOG_PIECE_BYTES).lstrip(b"\0"):  # a hole reads as zeros
                    pieces.append(LogPiece(path.name, path not in self._sent, content))
                    self._sent[path] = file.tell()
        if last:
            self._scratch.remove()
            self._scratch, self._sent = None, {}
        return pieces

    def _open_display(self, log: Path) -> None:
        if not has_xvfb():
            self._notices.add(
                "A node has no display and no Xvfb, so a game that draws will fail there. "
                "Install xvfb on the nodes, or pass --no-graphics if the agents have no cameras."
            )
            return
        try:
            self._display = VirtualDisplay(log, DISPLAY_SIZE)
        except PlayfleetError as error:
            self._notices.add(f"On a node, {error}")
