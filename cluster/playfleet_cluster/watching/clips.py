"""Records a few episodes of a run's policy, and picks a typical, the best and the worst."""

import logging
import time
from collections.abc import Iterator, Sequence
from contextlib import closing
from pathlib import Path

from playfleet.core.engine import EngineGone
from playfleet.core.errors import PlayfleetError
from playfleet.core.picture import Picture
from playfleet.core.scratch import Scratch
from playfleet.engines import is_packaged
from playfleet.engines.support.display import has_xvfb
from playfleet.inference import policies
from playfleet.report.clips import Clip, Clips, pick
from playfleet.settings.overrides import Override
from playfleet.watching.agent import EpisodeEnd
from playfleet.watching.camera import cameras
from playfleet.watching.footage import Footage, View, nothing_to_record
from playfleet.watching.video import Video, can_write_mp4
from playfleet_cluster.evaluation.tasks import EvalTask
from playfleet_cluster.watching.tasks import footage_of, watching_task

log = logging.getLogger(__name__)

PLAY_SECONDS = 60  # on the clock, for each behavior
CLIP_SECONDS = 30  # of a longer episode, the beginning is kept
MAX_SIDE, MAX_RATE = 640, 30


def record_clips(
    run: str, behavior: str, episodes: int, env: str | None, overrides: Sequence[Override]
) -> Clips:
    """Record one behavior of the run at this location. If that fails, the result says why."""
    try:
        task = watching_task(policies.resolve(run), env, overrides)
        _require_pictures(task, behavior)
        log.info("Recording up to %d episodes of %s, for the clips.", episodes, behavior)
        with Scratch() as folder, footage_of(task, View(True, behavior)) as footage:
            played = list(_record(footage, folder, episodes))
        if not played:
            raise PlayfleetError(f"The game gave no picture within {PLAY_SECONDS} s.")
        return Clips(pick(played), len(played), footage.source or "")
    except (PlayfleetError, EngineGone, OSError) as error:
        log.warning("%s has no clips: %s", behavior, error)
        return Clips(why_none=str(error))


def _require_pictures(task: EvalTask, behavior: str) -> None:
    """Raise PlayfleetError if it is known beforehand that launching the game is of no use."""
    if not task.env:
        raise PlayfleetError("It was trained in an editor. Give a build with --env.")
    has_camera = any(cameras(network.spec) for network in task.policy.networks.values())
    if is_packaged(task.settings.fleet_settings.engine) and not (has_xvfb() or has_camera):
        raise PlayfleetError(nothing_to_record(behavior, built=True))


def _record(footage: Footage, folder: Path, episodes: int) -> Iterator[Clip]:
    """Yield a clip of each episode. An unfinished one is given only if it is the first."""
    events, suffix = _events(footage), ".mp4" if can_write_mp4() else ".gif"
    for number in range(episodes):
        end, is_cut = None, False
        with closing(Video(folder / f"{number}{suffix}", MAX_SIDE, MAX_RATE)) as video:
            for event in events:
                if isinstance(event, EpisodeEnd):
                    end = event
                    break
                if not (is_cut := video.seconds >= CLIP_SECONDS):
                    video.add(event)
        if video.frames and (end or not number):
            total, length = (end.total_return, end.length) if end else (None, None)
            cut_at = video.seconds if is_cut or not end else None
            yield Clip(video.path.read_bytes(), suffix, total, length, cut_at)


def _events(footage: Footage) -> Iterator[Picture | EpisodeEnd]:
    deadline = time.monotonic() + PLAY_SECONDS
    while time.monotonic() < deadline:
        yield from footage.advance()
