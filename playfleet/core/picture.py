"""One frame of a game, for people to watch."""

from typing import NamedTuple

from playfleet.core.arrays import Bytes


class Picture(NamedTuple):
    """A frame, and how many like it make a second at real speed."""

    pixels: Bytes  # [height, width, 3]; red, green and blue
    rate: float
