"""A game's pictures and episodes as a policy plays it, from the best source that it has."""

import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass

from playfleet.core.engine import Exchange
from playfleet.core.errors import PlayfleetError
from playfleet.core.picture import Picture
from playfleet.engines import is_packaged
from playfleet.engines.launch import Launch
from playfleet.engines.support.display import has_screen, has_xvfb
from playfleet.watching.agent import EpisodeEnd, WatchedAgent
from playfleet.watching.camera import camera_picture, cameras
from playfleet.watching.playback import Playback, WeightsFor
from playfleet.watching.screen import Screen

WINDOW_SECONDS = 2.0  # how long after its first decision a game may take to show its window
BEHAVIOR_SECONDS = 15.0  # and to show the behavior that is to be watched


@dataclass(frozen=True, slots=True)
class View:
    """What is to be seen of a game."""

    recorded: bool  # for a video; otherwise a built game shows itself, in its own window
    behavior: str | None = None  # whose first agent is watched; None for the first to appear
    camera: str | None = None  # the sensor to show in place of the game; "" for the first
    rate: float | None = None  # pictures a second, in place of what `render()` or a camera has


class Footage:
    """Steps a `Playback`, and returns what there is to see.

    The pictures come from the game's `render()`, else from its window on a virtual display, else
    from the watched agent's camera. The source is chosen at that agent's first decision.
    """

    def __init__(self, playback: Playback, view: View, screen: Screen | None, built: bool) -> None:
        self.playback = playback
        self.source: str | None = None  # in words, once it is chosen; empty if there is none
        self._view, self._screen, self._built = view, screen, built
        self._agent = WatchedAgent(view.behavior)
        self._sensor: int | None = None
        self._filming = False
        self._others: dict[str, float] = {}  # behaviors that are not watched, and when each came

    def advance(self) -> list[Picture | EpisodeEnd]:
        """Play one exchange, or wait briefly for it. Raises EngineGone and PlayfleetError."""
        exchange = self.playback.advance() or Exchange([])
        end = self._agent.observe(exchange)
        if self.source is None and self._agent.rows:
            self.source = self._choose_source(exchange)
        elif self.source is None:
            self._await_behavior(exchange)
        if self._filming and self._screen:
            return [*self._screen.take(), *filter(None, [end])]
        pictures = list(exchange.pictures) if self.source else []
        if self._sensor is not None:
            pictures = [camera_picture(*row, self._sensor) for row in self._agent.rows]
        if self._view.rate:
            pictures = [each._replace(rate=self._view.rate) for each in pictures]
        return [*pictures[:1], *filter(None, [end]), *pictures[1:]]  # the rest are of the next one

    def _await_behavior(self, exchange: Exchange) -> None:
        """Raise PlayfleetError if the game goes on playing without the watched behavior."""
        now = time.monotonic()
        for reports in exchange.reports:
            self._others.setdefault(reports.spec.name, now)
        if self._view.behavior and now > min(self._others.values(), default=now) + BEHAVIOR_SECONDS:
            raise PlayfleetError(
                f"The game has shown no agent of {self._view.behavior} in {BEHAVIOR_SECONDS:g} s. "
                f"It has {', '.join(self._others)}."
            )

    def _choose_source(self, exchange: Exchange) -> str:
        wanted, spec = self._view.camera, self._agent.rows[0][0].spec
        if wanted is None:
            if exchange.pictures:
                return "render()"
            if self._built and not self._view.recorded:
                return "the game's window"
            if self._built and self._screen and self._screen.film_window(WINDOW_SECONDS):
                self._filming = True
                return "the game's window, on a virtual display"
        found = cameras(spec)
        name = wanted or next(iter(found), "")
        if name in found:
            self._sensor = found[name]
            return f"the camera '{name}'"
        if wanted is not None:
            has = f"Give one of: {', '.join(found)}." if found else "Leave out --camera."
            raise PlayfleetError(f"{spec.name} has no camera{wanted and f' {wanted!r}'}. {has}")
        if self._view.recorded:
            raise PlayfleetError(nothing_to_record(spec.name, self._built))
        return ""


def nothing_to_record(behavior: str, built: bool) -> str:
    """Say why a game gives no pictures, and what would help."""
    if not built:
        return (
            f"{behavior} has no camera, and its environment gives no picture. Have its render() "
            "return an image when render_mode is 'rgb_array'."
        )
    if has_xvfb():
        return (
            f"{behavior} has no camera, and the game opened no window. Give --env a build that "
            "draws, and not a server build."
        )
    return (
        f"{behavior} has no camera, and a game's window is filmed only on Linux, with Xvfb. "
        "Install xvfb there; elsewhere, run `playfleet watch` and record the screen."
    )


@contextmanager
def open_footage(launch: Launch, weights_for: WeightsFor, view: View) -> Iterator[Footage]:
    """Launch the game, on a virtual display if it is recorded. Raises EngineGone."""
    engine, screen = launch.settings.engine_settings, None
    built = is_packaged(launch.settings.fleet_settings.engine)
    with ExitStack() as stack:
        # An environment's `render()` may need a display too, as MuJoCo's does.
        if view.recorded and has_xvfb() and not launch.by_hand and (built or not has_screen()):
            screen = Screen(launch.log_dir, (engine.width, engine.height))
            stack.callback(screen.close)
        playback = stack.enter_context(closing(Playback(launch, weights_for)))
        yield Footage(playback, view, screen, built)
