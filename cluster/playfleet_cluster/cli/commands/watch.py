"""`playfleet watch`: plays a policy at real speed, in a window or into a video."""

import logging
import math
from argparse import Namespace
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager

from playfleet.core.engine import EngineGone
from playfleet.core.errors import PlayfleetError, UsageError
from playfleet.core.scratch import Scratch
from playfleet.engines.support.display import has_screen
from playfleet.inference import policies
from playfleet.runs.outputs import OutputFile
from playfleet.watching.footage import View
from playfleet.watching.video import SIGNATURE, Video, can_write_mp4
from playfleet_cluster.cli.options import overrides_in
from playfleet_cluster.reporting import console
from playfleet_cluster.watching.live_run import LiveRun
from playfleet_cluster.watching.player import Limits, Player
from playfleet_cluster.watching.tasks import watching_task

log = logging.getLogger(__name__)

VIDEO_EPISODES, VIDEO_SECONDS = 3, 120
MAX_FPS = 1000


def watch(options: Namespace) -> int:
    """Play each policy that POLICY names. A video keeps what was played, however that ends."""
    _check_numbers(options)
    file = _video_file(options.video, options.force) if options.video else None
    overrides = overrides_in(options)
    with console.on_screen(), ExitStack() as stack:
        if live_run := LiveRun.named(options.policy, options.results_dir):
            stack.callback(live_run.close)
        found = policies.resolve_all([options.policy], options.results_dir)
        tasks = [watching_task(policy, options.env, overrides) for policy in found]
        if not file and tasks[0].env and not has_screen():
            raise UsageError(
                "There is no screen to open a window on. Write a file with --video FILE.mp4."
            )
        video = stack.enter_context(_recording(file)) if file else None
        view = View(bool(file), options.behavior, options.camera, options.fps)
        player = stack.enter_context(closing(Player(view, video, live_run)))
        try:
            for task in tasks:
                if not player.dismissed:
                    player.play(task, _limits(options, len(tasks)))
        except EngineGone:
            log.info("The game was closed.")
        if video and not video.frames:
            raise PlayfleetError(
                f"{file} was not written: the game ended before its first picture."
            )
    return 0


def _check_numbers(options: Namespace) -> None:
    for flag in ("episodes", "seconds"):
        if (value := getattr(options, flag)) is not None and value <= 0:
            raise UsageError(f"--{flag} is {value:g}. Give a number above 0.")
    if options.fps is not None and not 0.1 <= options.fps <= MAX_FPS:
        raise UsageError(f"--fps is {options.fps:g}. Give a number from 0.1 to {MAX_FPS}.")


def _limits(options: Namespace, policy_count: int) -> Limits:
    if options.episodes or options.seconds:
        return Limits(options.episodes or math.inf, options.seconds or math.inf)
    if policy_count > 1:
        return Limits(1, VIDEO_SECONDS)
    return Limits(VIDEO_EPISODES, VIDEO_SECONDS) if options.video else Limits()


def _video_file(path: str, force: bool) -> OutputFile:
    file = OutputFile(path, [".mp4", ".gif"])
    if file.suffix == ".mp4" and not can_write_mp4():
        raise UsageError('An .mp4 needs PyAV. Run pip install "playfleet[video]", or write a .gif.')
    if not force:
        file.refuse_foreign(SIGNATURE)
    return file


@contextmanager
def _recording(file: OutputFile) -> Iterator[Video]:
    """Encode into a temporary folder, so that the user's file is replaced only by a whole video."""
    with Scratch() as folder:
        video = Video(folder / f"video{file.suffix}")
        try:
            with closing(video):
                yield video
        except OSError as error:
            video.frames = 0
            raise PlayfleetError(f"{file} cannot be recorded: {error}.") from error
        finally:
            if video.frames:
                file.write(video.path.read_bytes())
                log.info("The video is %s, and lasts %.1f s.", file, video.seconds)
