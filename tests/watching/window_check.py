"""Shows pictures in a real window, under a made-up clock, and looks at the screen."""

from types import SimpleNamespace

import numpy as np
from PIL import ImageGrab

from playfleet.core.picture import Picture
from playfleet.engines.support import window

clock = SimpleNamespace(now=0.0, monotonic=lambda: clock.now)
clock.sleep = lambda seconds: setattr(clock, "now", clock.now + seconds + 1e-9)
window.time = clock
shown = window.Window()


def show(red):
    shown.show(Picture(np.full((50, 50, 3), (red, 0, 0), np.uint8), 10), "title")
    shown._root.winfo_pointerxy()  # a round trip, after which the display has drawn
    return ImageGrab.grab().getpixel((25, 25))[0], round(clock.now, 3)


assert [show(10), show(20), show(30)] == [(10, 0), (20, 0.1), (30, 0.2)]
clock.now = 0.45  # a slow step: the picture of 0.3 s is skipped, and the pace is kept
assert [show(40), show(50), show(60)] == [(30, 0.45), (50, 0.45), (60, 0.5)]
reds = []
clock.now += 0.1
for red in range(100, 106):  # a game that is slower than its rate still moves
    clock.now += 0.11
    reds.append(show(red)[0])
assert reds == [60, 101, 101, 103, 103, 105]
shown._root.focus_force()
shown._root.update()
shown._root.event_generate("<Escape>")
assert not shown.is_open
shown.close()
