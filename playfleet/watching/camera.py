"""Turns what an agent's camera sees into pictures."""

import numpy as np

from playfleet.core.engine import Reports
from playfleet.core.picture import Picture
from playfleet.core.specs import BehaviorSpec

DECISIONS_PER_SECOND = 10.0  # at Unity's default decision period; no game announces its own
ENLARGED_SIDE = 400


def cameras(spec: BehaviorSpec) -> dict[str, int]:
    """Return the index of each sensor that is an image, by its name."""
    sensors = enumerate(spec.sensors)
    return {each.name or str(index): index for index, each in sensors if len(each.shape) == 3}


def camera_picture(reports: Reports, row: int, sensor: int) -> Picture:
    """Enlarge one agent's image by a whole factor. Of a stack, the last frame is shown."""
    image = reports.observations[sensor][row]
    if image.dtype != np.uint8:
        image = (np.nan_to_num(image).clip(0, 1) * 255).round().astype(np.uint8)
    colors = [-1, -1, -1] if len(image) % 3 else [-3, -2, -1]
    pixels = image[colors].transpose(1, 2, 0)
    factor = max(1, ENLARGED_SIDE // max(pixels.shape[:2]))
    return Picture(pixels.repeat(factor, 0).repeat(factor, 1), DECISIONS_PER_SECOND)
