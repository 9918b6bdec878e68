"""One life of the process that holds an engine's environments.

They get a process of their own so that a segfault, a hang or a leak is met as any game's is.
"""

import hmac
import pickle
import secrets
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

from playfleet.core.engine import Answer, BadMessage, Engine, Exchange, Reports
from playfleet.core.errors import UsageError
from playfleet.core.specs import BehaviorSpec
from playfleet.engines.frames import Frames
from playfleet.engines.gym.naming import keywords
from playfleet.engines.gym.orders import Orders, pack
from playfleet.engines.launch import Launch
from playfleet.engines.notices import Notices
from playfleet.engines.process import GameProcess
from playfleet.engines.stepping import SteppedEngine, not_started
from playfleet.engines.watch import Watch

_START_HINT = "check that the environment can be made and reset in plain Python"


class GymGame:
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
            return self._meet(pickle.loads(message))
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

    def _meet(self, specs: list[BehaviorSpec]) -> Exchange | None:
        if len(specs) == 1:
            specs = [replace(specs[0], name=self._launch.settings.sole_behavior(specs[0].name))]
        self._specs = specs
        return None


def start(launch: Launch) -> Engine:
    env = launch.settings.env_settings
    if env.env_path is None:
        raise UsageError("--engine gym needs an environment, such as --env CartPole-v1.")
    arguments, frames, password = keywords(env.env_args or ()), Frames(0), secrets.token_bytes()
    orders = Orders(
        port=frames.port,
        password=password,
        reference=env.env_path,
        keywords=arguments,
        copies=env.num_areas,
        seed=launch.seed,
        parameters=launch.parameters,
        hang_timeout=launch.settings.hang_timeout,
    )
    try:
        with tempfile.NamedTemporaryFile(prefix="playfleet-", delete=False) as file:
            file.write(pack(orders))
        command = [sys.executable, "-u", "-m", "playfleet.engines.gym.host", file.name]
        process = GameProcess(command, launch.log_dir / f"Gym-{launch.index}.log", None)
    except OSError as error:
        frames.close()
        raise not_started(launch, f"could not be launched: {error}") from None
    watch = Watch(launch, process, _START_HINT)
    return SteppedEngine(
        GymGame(launch, frames, watch, password, Path(file.name)), watch, Notices()
    )
