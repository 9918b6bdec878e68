"""One life of an engine's environments.

Most get a process of their own, so that a segfault, a hang or a leak is met as any game's is.
"""

import hmac
import pickle
import secrets
import sys
import tempfile
from pathlib import Path

from playfleet.core.engine import Answer, BadMessage, Engine, Exchange, Reports
from playfleet.core.errors import UsageError
from playfleet.core.specs import BehaviorSpec
from playfleet.engines.frames import Frames
from playfleet.engines.gym.naming import is_classic, keywords
from playfleet.engines.gym.orders import Orders, as_configured, pack
from playfleet.engines.launch import Launch
from playfleet.engines.notices import Notices
from playfleet.engines.process import GameProcess
from playfleet.engines.stepping import SteppedEngine, not_started
from playfleet.engines.watch import Watch

_START_HINT = "check that the environment can be made and reset in plain Python"


class Apart:
    longest_pause: float | None = None

    def __init__(
        self, launch: Launch, frames: Frames, watch: Watch, password: bytes, orders: Path
    ) -> None:
        self._launch, self._frames, self._watch = launch, frames, watch
        self._password, self._orders = password, orders
        self._greeted = False
        self._specs: list[BehaviorSpec] = []

    def receive(self) -> Exchange | None:
        if not self._frames.connected and not self._frames.accept():
            return None
        if (message := self._frames.receive()) is None:
            return None
        if not self._greeted:
            return self._greet(message)
        if not self._specs:
            self._specs = as_configured(pickle.loads(message), self._launch.settings)
            return None
        specs = self._specs
        return Exchange([Reports(specs[index], 0, *rest) for index, *rest in pickle.loads(message)])

    def send(self, answer: Answer) -> None:
        actions = [(each.continuous, each.discrete) for each in answer.actions]
        self._frames.send(pack((actions, answer.parameters, answer.reset)))

    def close(self) -> None:
        self._frames.close()  # which tells it to close its environments and exit
        self._orders.unlink(missing_ok=True)

    def _greet(self, password: bytearray) -> Exchange | None:
        """Anyone on this machine can reach the port, so nothing is unpickled before this."""
        if not hmac.compare_digest(password, self._password):
            raise BadMessage("a wrong password: another program has connected in its place.")
        self._greeted = True
        self._watch.connected()
        return None


def start(launch: Launch) -> Engine:
    settings, env = launch.settings, launch.settings.env_settings
    if env.env_path is None:
        raise UsageError("--engine gym needs an environment, such as --env CartPole-v1.")
    arguments, parameters = keywords(env.env_args or ()), launch.parameters
    orders = Orders(
        env.env_path, arguments, env.num_areas, launch.seed, parameters, settings.hang_timeout
    )
    in_process = settings.fleet_settings.in_process
    if in_process or (in_process is None and is_classic(env.env_path)):
        from playfleet.engines.gym.inside import Inside

        watch = Watch(launch, None, _START_HINT)
        return SteppedEngine(Inside(launch, orders, watch), watch, Notices())
    return _start_apart(launch, orders)


def _start_apart(launch: Launch, orders: Orders) -> Engine:
    frames, password = Frames(0), secrets.token_bytes()
    try:
        with tempfile.NamedTemporaryFile(prefix="playfleet-", delete=False) as file:
            file.write(pack((orders, frames.port, password)))  # only this user can read it
        command = [sys.executable, "-u", "-m", "playfleet.engines.gym.host", file.name]
        process = GameProcess(command, launch.log_dir / f"Gym-{launch.index}.log", None)
    except OSError as error:
        frames.close()
        raise not_started(launch, f"could not be launched: {error}") from None
    watch = Watch(launch, process, _START_HINT)
    return SteppedEngine(Apart(launch, frames, watch, password, Path(file.name)), watch, Notices())
