"""Shows the first few drones of Hover, each in its room, for `playfleet watch`."""

import numpy as np
from PIL import Image, ImageDraw

from playfleet.core.arrays import Floats
from playfleet.core.picture import Picture
from playfleet.engines.support.window import Window
from playfleet.engines.unity.demo.game import TICK

_COLUMNS, _ROWS = 4, 2
_PICTURES_PER_STEP = 3


class View:
    """A window, which also holds the game to real speed."""

    def __init__(self, width: int, height: int) -> None:
        self._size = width, height
        self._window = Window()

    def show_step(self, before: Floats, after: Floats) -> None:
        """Glide from one `Hover.places` to the next. Closing the window ends the game."""
        for number in range(1, _PICTURES_PER_STEP + 1):
            places = before + (after - before) * np.float32(number / _PICTURES_PER_STEP)
            self._window.show(self._draw(places), "Hover")
        if not self._window.is_open:
            raise SystemExit

    def _draw(self, places: Floats) -> Picture:
        image = Image.new("RGB", self._size, "#1b2430")
        pen = ImageDraw.Draw(image)
        cell = np.divide(self._size, (_COLUMNS, _ROWS))
        reach = 0.45 * cell.min()  # from a room's middle to its wall
        for index, place in enumerate(places[: _COLUMNS * _ROWS]):
            middle = cell * (index % _COLUMNS + 0.5, index // _COLUMNS + 0.5)
            pen.rectangle([*(middle - reach), *(middle + reach)], outline="#5c6b7d")
            for (x, y), size, color in ((place[2:], 0.12, "seagreen"), (place[:2], 0.05, "orange")):
                center = middle + reach * np.array([x, -y])
                pen.ellipse([*(center - size * reach), *(center + size * reach)], color)
        return Picture(np.asarray(image), _PICTURES_PER_STEP / TICK)
