from contextlib import closing
from pathlib import Path

import av
import numpy as np
import pytest
from PIL import Image, ImageSequence

from playfleet.core.picture import Picture
from playfleet.watching.video import Video


def record(name, pictures, **limits):
    with closing(Video(Path(name), **limits)) as video:
        for picture in pictures:
            video.add(picture)
    with av.open(name) as file:
        return [frame.to_ndarray(format="rgb24") for frame in file.decode()], file.duration / 1e6


def grays(count, rate, size=(8, 8)):
    return [Picture(np.full((*size, 3), 2 * index, np.uint8), rate) for index in range(count)]


@pytest.mark.parametrize(
    ("name", "rate", "frames"),
    [
        ("a.mp4", 50, 120),
        ("a.mp4", 120, 60),
        ("a.gif", 50, 60),
        ("a.gif", 30, 120),
        ("a.gif", 4, 120),
    ],
)
def test_a_video_lasts_as_long_as_the_game_did(name, rate, frames):
    shown, seconds = record(name, grays(120, rate))
    assert len(shown) == frames
    assert seconds == pytest.approx(120 / rate, abs=0.011)


def test_a_gif_of_changed_parts_gives_back_every_picture():
    pictures = [np.full((30, 40, 3), (10, 200, 30), np.uint8) for _ in range(5)]
    for index, pixels in zip([0, 1, 2, 2, 3], pictures, strict=True):
        pixels[5 * index : 5 * index + 4, 7:12] = 255, 0, 60 * index
    record("a.gif", [Picture(pixels, 10) for pixels in pictures])
    with Image.open("a.gif") as gif:
        assert gif.info["loop"] == 0
        np.testing.assert_equal(
            [np.array(f.convert("RGB")) for f in ImageSequence.Iterator(gif)], pictures
        )


def test_pictures_of_any_size_fit_the_first_and_the_limit():
    shown, _ = record("a.mp4", [*grays(1, 10, (101, 200)), *grays(1, 10, (7, 7))], max_side=50)
    assert [frame.shape for frame in shown] == 2 * [(26, 50, 3)]  # 25 rows, made even
