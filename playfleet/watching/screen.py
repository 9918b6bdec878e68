"""Films a game's window on a virtual display."""

import struct
import threading
import time
from collections import deque
from pathlib import Path

import numpy as np

from playfleet.core.picture import Picture
from playfleet.engines.support.display import VirtualDisplay

SIZE = 1920, 1200
RATE = 30
MAX_BACKLOG = 5 * RATE  # pictures; a game that is silent for longer has its wait cut short
MAX_COPIES = 3  # for one picture

_XWD_COLOR_BYTES = 12


class Screen:
    """A virtual display whose pixels are read from the file that Xvfb keeps them in."""

    def __init__(self, folder: Path, window: tuple[int, int]) -> None:
        """Start a display that has room for a `window` of this width and height."""
        size = max(SIZE[0], window[0]), max(SIZE[1], window[1])
        # -retro fills the empty screen with a fine pattern, against which any window stands out.
        flags = ["-fbdir", str(folder), "-retro", "-nocursor", "-noreset"]
        self._display = VirtualDisplay(folder / "display.txt", size, flags)
        xwd = np.memmap(folder / "Xvfb_screen0", np.uint8, "r")
        header = struct.unpack_from(">20I", xwd[:80].tobytes())
        start, colors, row_bytes = header[0], header[19], header[12]
        rows = xwd[start + colors * _XWD_COLOR_BYTES :][: size[1] * row_bytes]
        self._pixels = np.asarray(rows).reshape(size[1], -1, 4)[
            :, : size[0]
        ]  # blue, green, red, none
        self._empty = self._pixels[..., 0].copy()
        self._pictures: deque[Picture] = deque(maxlen=MAX_BACKLOG)
        self._closed = threading.Event()

    def film_window(self, patience: float) -> bool:
        """Begin to film the game's window. Returns False if it opens none within `patience` s."""
        deadline = time.monotonic() + patience
        while not (drawn := self._pixels[..., 0] != self._empty).any():
            if time.monotonic() > deadline:
                return False
            time.sleep(0.05)
        rows, columns = (drawn.any(axis).nonzero()[0] for axis in (1, 0))
        self._pixels = self._pixels[rows[0] : rows[-1] + 1, columns[0] : columns[-1] + 1]
        threading.Thread(target=self._film, daemon=True).start()
        return True

    def take(self) -> list[Picture]:
        """Remove and return the pictures since the last call."""
        return [self._pictures.popleft() for _ in range(len(self._pictures))]

    def close(self) -> None:
        """Stop filming, and end the display."""
        self._closed.set()
        self._display.close()

    def _film(self) -> None:
        """Take RATE pictures a second. One that comes late is repeated, so the speed stays real."""
        due = time.monotonic()
        while not self._closed.wait(due - time.monotonic()):
            picture = self._grab()
            while due <= time.monotonic():
                self._pictures.append(picture)
                due += 1 / RATE

    def _grab(self) -> Picture:
        """Copy the window, and again if it was drawn on meanwhile, since the copy is then torn."""
        for _ in range(MAX_COPIES):
            copy = self._pixels.copy()
            if np.array_equal(copy.view(np.uint32), self._pixels.view(np.uint32)):
                break
        channels = [copy[..., color] for color in (2, 1, 0)]  # faster than a reversed slice
        return Picture(np.stack(channels, axis=2), RATE)
