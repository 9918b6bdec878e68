"""A window that shows pictures at real speed, for a game that has no window of its own."""

import time
from typing import TYPE_CHECKING

from PIL import Image, ImageOps

from playfleet.core.errors import PlayfleetError
from playfleet.core.picture import Picture

if TYPE_CHECKING:  # it needs tkinter, which not every Python has
    from PIL.ImageTk import PhotoImage

MAX_LAG_SECONDS = 0.25  # after a longer hold-up, the pictures go on and do not hurry
MAX_SKIPPED_SECONDS = 1 / 30  # skipping cannot catch up if the game itself is slow
POLL_SECONDS = 0.02


class Window:
    """A resizable Tk window, at first of the pictures' size. Space pauses, Escape closes."""

    def __init__(self) -> None:
        try:
            import tkinter
        except ImportError:
            raise PlayfleetError(
                "This Python has no tkinter, which the window needs. Install it (on Debian, "
                "python3-tk), or write a file with --video."
            ) from None
        try:
            self._root = tkinter.Tk(className="playfleet")
        except tkinter.TclError as error:
            message = f"No window can be opened: {error}. Write a file with --video."
            raise PlayfleetError(message) from None
        self.is_open = True
        self._paused = False
        self._due = time.monotonic()
        self._skips_since: float | None = None
        self._shown: PhotoImage | None = None  # Tk does not keep an image alive
        self._label = tkinter.Label(self._root, background="black", borderwidth=0)
        self._label.pack(fill="both", expand=True)
        self._root.protocol("WM_DELETE_WINDOW", self._on_close)
        self._root.bind("<Escape>", self._on_close)
        self._root.bind("<space>", self._on_pause)

    def show(self, picture: Picture, title: str) -> None:
        """Show a picture once the last one's time is up. A late one is skipped, to keep pace."""
        if title != self._root.title():
            self._root.title(title)
        while self.is_open and (self._paused or time.monotonic() < self._due):
            wait = POLL_SECONDS if self._paused else self._due - time.monotonic()
            time.sleep(min(max(wait, 0), POLL_SECONDS))
            self._root.update()
        now = time.monotonic()
        if now > self._due + MAX_LAG_SECONDS:
            self._due = now
        self._due += 1 / picture.rate
        if self._skips_since is None:
            self._skips_since = now
        if now < self._due or now > self._skips_since + MAX_SKIPPED_SECONDS or not self._shown:
            self._skips_since = None
            self._draw(Image.fromarray(picture.pixels))

    def close(self) -> None:
        """Take the window off the screen."""
        self._shown = None
        self._root.destroy()

    def _draw(self, image: Image.Image) -> None:
        from PIL import ImageTk

        if not self._shown:
            self._root.geometry(f"{image.width}x{image.height}")
            self._root.update()
        room = self._root.winfo_width(), self._root.winfo_height()
        if room != image.size and min(room) > 1:
            image = ImageOps.contain(image, room, Image.Resampling.BILINEAR)
        if self._shown and (self._shown.width(), self._shown.height()) == image.size:
            self._shown.paste(image)  # which takes a third of the time of a new one
        else:
            self._shown = ImageTk.PhotoImage(image, master=self._root)
            self._label.configure(image=self._shown)
        self._root.update()

    def _on_close(self, _event: object = None) -> None:
        self.is_open = False

    def _on_pause(self, _event: object) -> None:
        self._paused = not self._paused
