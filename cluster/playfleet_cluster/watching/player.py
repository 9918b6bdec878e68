"""Plays policies one after another, into a window or a video."""

import logging
import math
import time
from dataclasses import dataclass, replace

from playfleet.core.picture import Picture
from playfleet.engines.launch import editor_port_hint
from playfleet.engines.support.window import Window
from playfleet.watching.agent import EpisodeEnd
from playfleet.watching.footage import Footage, View
from playfleet.watching.video import Video
from playfleet_cluster.evaluation.tasks import EvalTask
from playfleet_cluster.watching.live_run import LiveRun
from playfleet_cluster.watching.tasks import footage_of, weights_of

log = logging.getLogger(__name__)

LONG_EPISODE_SECONDS = 30  # a new checkpoint waits for the episode's end, but no longer than this
BLIND_STEP_SECONDS = 1 / 30


@dataclass(frozen=True, slots=True)
class Limits:
    """When a policy has been watched enough: at the first of these."""

    episodes: float = math.inf
    seconds: float = math.inf  # of the video, or on the clock


class Player:
    """Shows a game's pictures, and logs the watched agent's episodes."""

    def __init__(self, view: View, video: Video | None, live_run: LiveRun | None) -> None:
        """Without a `video`, any pictures go to a window."""
        self._view, self._video, self._live_run = view, video, live_run
        self._window: Window | None = None

    @property
    def dismissed(self) -> bool:
        """Whether the user has closed our window."""
        return self._window is not None and not self._window.is_open

    def play(self, task: EvalTask, limits: Limits) -> None:
        """Play up to the limits, or until the window is closed. Raises EngineGone."""
        if not task.env:
            log.info(
                "There is no build. Press Play in the Editor.%s", editor_port_hint(task.settings)
            )
        with footage_of(task, self._view) as footage:
            events = footage.advance()
            while footage.source is None:
                events = footage.advance()
            self._announce(task, footage)
            episodes, began = 0, self._clock()
            checked = time.monotonic()
            while not self.dismissed and self._clock() - began < limits.seconds:
                for event in events:
                    if isinstance(event, Picture):
                        self._show(event, task)
                        continue
                    episodes, checked = episodes + 1, -math.inf
                    _log_episode(episodes, event)
                    if episodes >= limits.episodes:
                        return
                if time.monotonic() > checked + LONG_EPISODE_SECONDS:
                    task, checked = self._with_newest_policy(task, footage), time.monotonic()
                if not footage.source:
                    time.sleep(BLIND_STEP_SECONDS)
                events = footage.advance()

    def close(self) -> None:
        """Close our window, if there is one."""
        if self._window:
            self._window.close()

    def _clock(self) -> float:
        return self._video.seconds if self._video else time.monotonic()

    def _announce(self, task: EvalTask, footage: Footage) -> None:
        if footage.source:
            log.info(
                "%s %s, from %s.", "Recording" if self._video else "Showing", task, footage.source
            )
        else:
            kept = task.settings.env_settings.env_args or []  # since the flag replaces them
            log.warning(
                "%s gives no picture, so only its returns are shown. If it has a window of its "
                "own, add --env-args %s.",
                task.env,
                " ".join([*kept, "render_mode=human"]),
            )

    def _show(self, picture: Picture, task: EvalTask) -> None:
        if self._video:
            self._video.add(picture)
        else:
            self._window = self._window or Window()
            self._window.show(picture, title=str(task))

    def _with_newest_policy(self, task: EvalTask, footage: Footage) -> EvalTask:
        if policy := self._live_run and self._live_run.take():
            task = replace(task, policy=policy)
            footage.playback.change(weights_of(task), task.parameters)
            log.info("Now playing the newest checkpoint of %s.", policy.name)
        return task


def _log_episode(number: int, episode: EpisodeEnd) -> None:
    about = episode.behavior, number, episode.total_return, episode.length
    log.info("%s, episode %d: return %.4g in %d steps.", *about)
