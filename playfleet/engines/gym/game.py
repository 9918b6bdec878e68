"""Starts an engine's environments, and talks to them if they are in a host process.

Most get a process of their own, so that a segfault, a hang or a leak is handled as in any game.
"""

import hmac
import pickle
import secrets
import sys
import time
from typing import Any

from playfleet.core.child_python import main_arguments
from playfleet.core.engine import Answer, BadMessage, Engine, Exchange
from playfleet.core.errors import UsageError
from playfleet.core.scratch import Scratch
from playfleet.core.specs import BehaviorSpec
from playfleet.engines.frames import Frames
from playfleet.engines.gym.env_spec import EnvSpec, as_exchange, pack
from playfleet.engines.gym.naming import is_classic, keywords
from playfleet.engines.launch import Launch
from playfleet.engines.notices import Notices
from playfleet.engines.process import GameProcess
from playfleet.engines.stepping import SteppedEngine, not_started
from playfleet.engines.support.images import warn_of_unused_layouts
from playfleet.engines.watch import Watch

_START_HINT = "check that the environment can be made and reset in plain Python"
_CLOSING_SECONDS = 5.0


class SubprocessGame:
    """The worker's end of the connection to `host`, as a `stepping.Game`."""

    longest_pause: float | None = None

    def __init__(
        self,
        launch: Launch,
        frames: Frames,
        watch: Watch,
        notices: Notices,
        password: bytes,
        scratch: Scratch,
    ) -> None:
        self._launch, self._frames, self._watch, self._notices = launch, frames, watch, notices
        self._password, self._scratch = password, scratch
        self._greeted = False
        self._specs: list[BehaviorSpec] = []

    def receive(self) -> Exchange | None:
        """Return the next exchange, or None. The first messages are a password and the specs."""
        if not self._frames.connected and not self._frames.accept():
            return None
        if (message := self._frames.receive()) is None:
            return None
        if not self._greeted:
            return self._greet(message)
        if not self._specs:
            self._specs = _unpack(message)
            layouts = self._launch.settings.fleet_settings.image_layouts
            warn_of_unused_layouts(layouts, self._specs, self._notices)
            return None
        batches, notices, pictures = _unpack(message)
        for notice in notices:
            self._notices.add(notice)
        return as_exchange(batches, self._specs, pictures)

    def send(self, answer: Answer) -> None:
        """Send the answer as plain arrays, which pickle quickly."""
        actions = [(each.continuous, each.discrete) for each in answer.actions]
        self._frames.send(pack((actions, answer.parameters, answer.reset)))

    def close(self) -> None:
        """Have the host close its environments and exit. Raises what their `close` raised."""
        try:
            if self._specs and not self._watch.down:
                self._await_closing()
        finally:
            self._frames.close()  # which also tells it to close its environments and exit
            self._scratch.remove()

    def _await_closing(self) -> None:
        """Ask the host to close, and wait until it sends an exception or disconnects."""
        self._frames.send(b"")
        deadline = time.monotonic() + _CLOSING_SECONDS
        while time.monotonic() < deadline:
            if (message := self._frames.receive()) is not None:
                _unpack(message)

    def _greet(self, password: bytearray) -> Exchange | None:
        """Check the password. Any local user can reach the port, so no pickle is read before."""
        if not hmac.compare_digest(password, self._password):
            raise BadMessage("a wrong password: another program has connected in its place.")
        self._greeted = True
        self._watch.connected()
        return None


def _unpack(message: bytearray) -> Any:
    """Unpickle a message, and raise it if it is an exception."""
    content = pickle.loads(message)
    if isinstance(content, Exception):
        raise content
    return content


def start(launch: Launch) -> Engine:
    """Start the environments: in the worker if they are cheap and safe, or else in a host."""
    settings, env = launch.settings, launch.settings.env_settings
    if env.env_path is None:
        raise UsageError("--engine gym needs an environment, such as --env CartPole-v1.")
    arguments = keywords(env.env_args or ())
    env_spec = EnvSpec(
        env.env_path, arguments, launch.seed, launch.parameters, settings, launch.watched
    )
    fleet = settings.fleet_settings
    recycled = fleet.recycle_after_steps or fleet.recycle_above_mb  # only a process can be recycled
    if fleet.in_process or (fleet.in_process is None and not recycled and is_classic(env.env_path)):
        from playfleet.engines.gym.in_process import InProcessGame

        watch, notices = Watch(launch, None, _START_HINT), Notices()
        watch.connected()
        return SteppedEngine(InProcessGame(env_spec, notices), watch, notices)
    return _start_subprocess(launch, env_spec)


def _start_subprocess(launch: Launch, env_spec: EnvSpec) -> Engine:
    scratch, frames, password = Scratch(), Frames(0), secrets.token_bytes()
    try:
        file = scratch.path / "env_spec"  # only this user can read it
        file.write_bytes(pack((env_spec, frames.port, password)))
        command = [sys.executable, "-u", *main_arguments("playfleet.engines.gym.host"), str(file)]
        process = GameProcess(command, launch.log_dir / f"Gym-{launch.index}.log", None)
    except OSError as error:
        frames.close()
        scratch.remove()
        raise not_started(launch, f"could not be launched: {error}") from None
    watch, notices = Watch(launch, process, _START_HINT), Notices()
    game = SubprocessGame(launch, frames, watch, notices, password, scratch)
    return SteppedEngine(game, watch, notices)
