"""Encodes pictures as they come: MP4 with PyAV, and GIF with Pillow."""

import math
from collections import deque
from concurrent.futures import Future, ThreadPoolExecutor
from fractions import Fraction
from functools import reduce
from importlib.util import find_spec
from pathlib import Path
from typing import Protocol

from PIL import GifImagePlugin, Image, ImageChops, ImageOps

from playfleet.core.picture import Picture

SIGNATURE = "Recorded by playfleet"  # in each file's comment, so that it is known as ours
MAX_WAITING = 30  # pictures that have yet to be encoded


def can_write_mp4() -> bool:
    """Whether PyAV, of the `video` extra, is installed."""
    return find_spec("av") is not None


class _Encoder(Protocol):
    def add(self, image: Image.Image) -> None: ...

    def close(self) -> None: ...


class Video:
    """A video file with the size and rate of its first picture. Its suffix names the format.

    A thread does the encoding, so that a game which follows the clock is not held up.
    """

    def __init__(self, path: Path, max_side: int | None = None, max_rate: float = 60) -> None:
        self.path, self.seconds, self.frames = path, 0.0, 0
        is_gif = path.suffix == ".gif"
        self._format = _Gif if is_gif else _Mp4
        self._max_side = max_side or (_Gif.MAX_SIDE if is_gif else math.inf)
        self._max_rate = min(max_rate, _Gif.MAX_RATE) if is_gif else max_rate
        self._rate, self._size = 0.0, (0, 0)
        self._encoder: _Encoder | None = None
        self._thread = ThreadPoolExecutor(1)
        self._waiting: deque[Future[None]] = deque()

    def add(self, picture: Picture) -> None:
        """Append a picture, which is dropped or repeated as the rates require. Raises OSError."""
        if not self._rate:
            self._rate = picture.rate / math.ceil(picture.rate / self._max_rate)
            height, width = picture.pixels.shape[:2]
            scale = min(1, self._max_side / max(width, height))
            self._size = max(1, round(width * scale)), max(1, round(height * scale))
        self.seconds += 1 / picture.rate
        while self.frames < round(self.seconds * self._rate, 3):
            self.frames += 1
            self._waiting.append(self._thread.submit(self._encode, picture))
        while len(self._waiting) > MAX_WAITING:
            self._waiting.popleft().result()

    def close(self) -> None:
        """Finish the file. There is none if no picture was added. Idempotent. Raises OSError."""
        self._thread.shutdown()
        encoder, self._encoder = self._encoder, None
        if encoder:
            encoder.close()
        while self._waiting:
            self._waiting.popleft().result()

    def _encode(self, picture: Picture) -> None:
        self._encoder = self._encoder or self._format(self.path, self._size, self._rate)
        image = Image.fromarray(picture.pixels)
        if image.size != self._size:
            image = ImageOps.pad(image, self._size, Image.Resampling.HAMMING)
        self._encoder.add(image)


class _Mp4:
    """H.264 in 4:2:0, which every browser and player reads. Its sides must be even."""

    def __init__(self, path: Path, size: tuple[int, int], rate: float) -> None:
        import av

        self._file = av.open(str(path), "w", "mp4", options={"movflags": "faststart"})
        self._file.metadata["comment"] = SIGNATURE
        self._size = size[0] + size[0] % 2, size[1] + size[1] % 2
        options = {"preset": "veryfast", "crf": "20"}
        fraction = Fraction(rate).limit_denominator(1001)
        self._stream = self._file.add_stream("h264", fraction, options)
        self._stream.width, self._stream.height = self._size
        self._stream.pix_fmt = "yuv420p"

    def add(self, image: Image.Image) -> None:
        import av

        frame = av.VideoFrame.from_image(image.crop((0, 0, *self._size)))
        self._file.mux(self._stream.encode(frame))

    def close(self) -> None:
        with self._file:
            self._file.mux(self._stream.encode())


class _Gif:
    """A looping GIF, of which each frame holds only the pixels that changed.

    It is written frame by frame, since `Image.save` would keep every frame in memory.
    """

    MAX_SIDE = 640
    MAX_RATE = 33  # a frame lasts whole hundredths of a second, and browsers slow very short ones
    _CLEAR = 255  # the palette's index for a pixel that stays as it is

    def __init__(self, path: Path, size: tuple[int, int], rate: float) -> None:
        self._file, self._rate, self._frames = path.open("wb"), rate, 0
        self._last: Image.Image | None = None
        about = {"loop": 0, "comment": SIGNATURE}
        self._file.writelines(GifImagePlugin.getheader(Image.new("P", size), info=about)[0])

    def add(self, image: Image.Image) -> None:
        changed = self._changed(image)
        box = changed.getbbox() or (0, 0, 1, 1)
        part = image.crop(box).quantize(self._CLEAR, Image.Quantize.MAXCOVERAGE)
        part.putpalette(bytes(part.getpalette() or ()).ljust(3 * 256, b"\0"))
        part.paste(self._CLEAR, mask=ImageChops.invert(changed.crop(box)))
        start, end = (round(100 * n / self._rate) for n in (self._frames, self._frames + 1))
        options = {"duration": 10 * (end - start), "disposal": 1, "transparency": self._CLEAR}
        self._file.writelines(
            GifImagePlugin.getdata(part, box[:2], include_color_table=True, **options)
        )
        self._last, self._frames = image, self._frames + 1

    def _changed(self, image: Image.Image) -> Image.Image:
        """Return a mask of the pixels that differ from the last frame's."""
        if not self._last:
            return Image.new("L", image.size, 255)
        differences = ImageChops.difference(self._last, image).split()
        return reduce(ImageChops.lighter, differences).point([0] + 255 * [255])

    def close(self) -> None:
        with self._file:
            self._file.write(b";")  # the trailer
