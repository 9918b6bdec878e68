"""Decodes one sensor's observations into an array. Images come out channels first."""

import io
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from playfleet.core.arrays import Bytes
from playfleet.core.engine import BadMessage
from playfleet.core.specs import SensorSpec
from playfleet.engines.support.protos import Proto

MAX_VALUES = 1 << 24  # in one observation
MAX_PNG_CHANNELS = 1024
LAST_WITH_WRONG_IMAGE_ORDER = (
    4,
    0,
    0,
)  # the last package that misstates the order of an image's floats

_PNG, _GOAL = 1, 1
_ENTITIES, _CHANNELS_FIRST, _CHANNELS_LAST = (4, 1), (1, 2, 2), (2, 2, 1)
_PNG_END = b"IEND\xaeB`\x82"


class Sensor:
    """A decoder that is set up from a sensor's first observation. Later ones must match it."""

    def __init__(self, first: Proto, package: tuple[int, ...], title: str) -> None:
        """`package` is the game's version of ML-Agents, and `title` names the sensor in errors."""
        self._title = title
        self._wire_shape = shape = tuple(first.shape)
        properties = tuple(first.properties)
        if not 1 <= len(shape) <= 3 or (len(shape) == 2 and properties != _ENTITIES):
            raise self._bad("which is no vector, entity list (BufferSensor) or image")
        min_side = 1 if len(shape) > 1 else 0  # only a vector may be empty
        if min(shape) < min_side or math.prod(shape) > MAX_VALUES:
            raise self._bad(f"which is outside the limit of 1 to {MAX_VALUES:,} values")
        self._floats_channels_last = self.reordered = False
        if len(shape) == 3:
            stated = properties in (_CHANNELS_FIRST, _CHANNELS_LAST)
            channels_last = properties == _CHANNELS_LAST if stated else package < (3,)
            if channels_last:
                shape = (shape[2], shape[0], shape[1])
            # Packages 3.0.0 to 4.0.0 state channels first, and still write floats channels last.
            self._floats_channels_last = channels_last or package <= LAST_WITH_WRONG_IMAGE_ORDER
            misstated = self._floats_channels_last and not channels_last
            self.reordered = misstated and shape[0] > 1 and not first.compression
        self._sources = self._png_sources(first, shape) if first.compression else None
        exact = self._sources is not None and all(len(s) == 1 for s in self._sources)
        self.spec = SensorSpec(
            first.name, shape, "uint8" if exact else "float32", first.purpose == _GOAL
        )
        self.size = math.prod(shape)

    def decode(self, observations: Sequence[Proto]) -> NDArray[Any]:
        """Decode one observation for each agent into [agent, *spec.shape]. Raises BadMessage."""
        if (shape := tuple(observations[0].shape)) != self._wire_shape:
            raise self._bad(f"and later with shape {list(shape[:8])}")
        if len(shape) == 3:
            compressed = self._sources is not None
            if any(bool(each.compression) != compressed for each in observations):
                return np.concatenate([self._decode_either(each) for each in observations])
        if self._sources is not None:
            return self._decode_pngs(observations, self._sources)
        return self._decode_floats(observations)

    def _decode_either(self, observation: Proto) -> NDArray[Any]:
        """Decode one agent's image. Compression is set per agent, so a behavior can mix kinds."""
        if observation.compression:
            sources = self._sources or self._png_sources(observation, self.spec.shape)
            return self._decode_pngs([observation], sources)
        values = self._decode_floats([observation])
        if self.spec.dtype == "uint8":
            values = (np.nan_to_num(values).clip(0, 1) * 255).round().astype(np.uint8)
        return values

    def _decode_floats(self, observations: Sequence[Proto]) -> NDArray[Any]:
        chunks = [observation.floats.data for observation in observations]
        if (lengths := set(map(len, chunks))) != {4 * self.size}:
            found = min(lengths - {4 * self.size}) / 4
            raise self._bad(f"but {found:g} values for one agent")
        values = np.frombuffer(b"".join(chunks), np.float32)
        if self._floats_channels_last:
            channels, height, width = self.spec.shape
            return values.reshape(-1, height, width, channels).transpose(0, 3, 1, 2).copy()
        return values.reshape(len(chunks), *self.spec.shape)

    def _png_sources(self, first: Proto, shape: tuple[int, ...]) -> list[list[int]]:
        """For each output channel, list the decoded PNG channels whose mean it is."""
        if first.compression != _PNG or len(shape) != 3:
            raise self._bad("compressed, though only images can be, and only as PNG")
        channels, mapping = shape[0], list(first.mapping)
        if max(channels, len(mapping)) > MAX_PNG_CHANNELS:
            raise self._bad(f"which is over the limit of {MAX_PNG_CHANNELS} channels for PNG")
        mapping = mapping or ([0, 0, 0] if channels == 1 else list(range(channels)))
        if set(mapping) - {-1} != set(range(channels)):
            raise self._bad(f"but a channel mapping that does not give {channels} channels")
        return [[i for i, to in enumerate(mapping) if to == channel] for channel in range(channels)]

    def _decode_pngs(self, observations: Sequence[Proto], sources: list[list[int]]) -> NDArray[Any]:
        needed = max(map(max, sources)) + 1
        count = -(-needed // 3)
        images = np.empty((len(observations), *self.spec.shape), self.spec.dtype)
        for image, observation in zip(images, observations, strict=True):
            pngs = observation.png.split(_PNG_END, count)[:-1]
            alpha = len(pngs) < count  # alpha is a channel only if RGB gives too few
            planes = [plane for png in pngs for plane in self._planes(png + _PNG_END, alpha)]
            if len(planes) < needed:
                raise self._bad(f"but {len(pngs)} whole PNG images where it needs {count}")
            for channel, source in enumerate(sources):
                if self.spec.dtype == "uint8":
                    image[channel] = planes[source[0]]
                else:
                    image[channel] = np.mean([planes[i] for i in source], axis=0) / 255
        return images

    def _planes(self, png: bytes, alpha: bool) -> Bytes:
        """Decode one PNG into [3 or 4, height, width]."""
        try:
            image = Image.open(io.BytesIO(png), formats=["PNG"])
            if (image.height, image.width) != self.spec.shape[1:]:  # known before it is inflated
                raise self._bad(f"but a PNG that is {image.height} high and {image.width} wide")
            mode = "RGBA" if alpha and image.mode == "RGBA" else "RGB"
            return np.asarray(image.convert(mode)).transpose(2, 0, 1)
        except (OSError, SyntaxError, ValueError, Image.DecompressionBombError):
            raise self._bad("but a PNG that cannot be decoded") from None

    def _bad(self, fault: str) -> BadMessage:
        return BadMessage(f"{self._title} with shape {list(self._wire_shape[:8])}, {fault}.")
