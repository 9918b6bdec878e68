"""One session with a Schola game. The game is the gRPC server, and we make one call at a time."""

import socket
from contextlib import suppress
from typing import Any

import grpc
import numpy as np
from google.protobuf.message import DecodeError

from playfleet.core.engine import Answer, BadMessage, Engine, Exchange
from playfleet.engines.launch import Launch
from playfleet.engines.notices import Notices
from playfleet.engines.process import GameProcess
from playfleet.engines.schola import messages
from playfleet.engines.schola.agents import Agents
from playfleet.engines.schola.messages import Definition, State, Update
from playfleet.engines.stepping import (
    CHECK_INTERVAL,
    Disconnected,
    SteppedEngine,
    constants,
    not_started,
)
from playfleet.engines.support.unreal_launch import start_packaged
from playfleet.engines.watch import Watch

HOST = "127.0.0.1"
MAX_MESSAGE_BYTES = 256 << 20
TIMEOUT = 30.0  # after so long without a call, the plugin gives up until the next Play

_START, _DEFINE, _UPDATE = "StartGymConnector", "RequestTrainingDefinition", "UpdateState"
_CLOSING_SECONDS = 1.0
_HUNG_UP = (grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.CANCELLED)
_START_HINT = "check that the level has a Schola connector manager with a gRPC connector"
_OPTIONS = [
    ("grpc.enable_http_proxy", 0),
    ("grpc.use_local_subchannel_pool", 1),  # or a restart inherits the old channel's back-off
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 500),
    ("grpc.max_receive_message_length", MAX_MESSAGE_BYTES),
]


class ScholaGame:
    """The client's side of Schola's protocol, as a `stepping.Game`."""

    def __init__(
        self, launch: Launch, port: int, process: GameProcess | None, watch: Watch, notices: Notices
    ) -> None:
        self.longest_pause: float | None = TIMEOUT
        self._settings, self._process = launch.settings, process
        self._watch, self._notices = watch, notices
        self._seeds = np.random.default_rng(launch.seed)
        self._options = constants(launch.parameters, notices)
        self._agents: Agents | None = None
        self._episodes_interrupted = False
        self._channel = grpc.insecure_channel(f"{HOST}:{port}", _OPTIONS)
        self._methods: dict[str, Any] = {
            name: self._channel.unary_unary(messages.SERVICE + name)
            for name in (_START, _DEFINE, _UPDATE)
        }
        self._call(_START, messages.START_SAME_STEP)

    def receive(self) -> Exchange | None:
        """Wait briefly for the reply to the open call, and return its exchange, if any."""
        try:
            return self._read(self._future.result(CHECK_INTERVAL))
        except grpc.FutureTimeoutError:
            return None
        except grpc.RpcError as error:
            if error.code() in _HUNG_UP:
                raise Disconnected from None
            details = " ".join((error.details() or "").split())[-200:]
            raise BadMessage(
                f"the error {error.code().name} for {self._method}: {details}"
            ) from None
        except DecodeError:
            raise BadMessage(f"an answer to {self._method} that is not Schola 2.x's.") from None

    def send(self, answer: Answer) -> None:
        """Send the actions, or a reset. New parameters also cause a reset."""
        assert self._agents is not None
        if answer.parameters is not None:  # they travel only with a reset
            self._options = constants(answer.parameters, self._notices)
            self._episodes_interrupted = not answer.reset
        # With nobody left to act, the game has not reset by itself.
        if answer.reset or self._episodes_interrupted or not answer.actions:
            self._reset(self._agents)
        else:
            self._call(_UPDATE, self._agents.step(answer.actions).SerializeToString())

    def close(self) -> None:
        """End the session, and kill the game if we launched it."""
        if self._method != _START:
            with suppress(grpc.RpcError, grpc.FutureTimeoutError):
                self._future.result(_CLOSING_SECONDS)
                goodbye = Update(status=messages.CLOSED).SerializeToString()
                self._methods[_UPDATE](goodbye, timeout=_CLOSING_SECONDS)
        self._channel.close()
        if self._process is not None:
            self._process.end(0)  # it never quits, but waits for another session

    def _read(self, reply: bytes) -> Exchange | None:
        if self._agents is not None:
            exchange = self._agents.read(State.FromString(reply))
            exchange.after_gap, self._episodes_interrupted = self._episodes_interrupted, False
            return exchange
        if self._method == _START:
            self._watch.connected()
            self._call(_DEFINE, b"")
        else:
            self._agents = Agents(Definition.FromString(reply), self._settings, self._notices)
            self._reset(self._agents)
        return None

    def _reset(self, agents: Agents) -> None:
        options = [{"key": key, "value": value} for key, value in self._options.items()]
        update = Update()
        # From 1, since a seed of 0 would be left off the wire, which means no seed.
        for index, seed in enumerate(self._seeds.integers(1, 2**31, agents.environments).tolist()):
            update.reset.environments.add(key=index, value={"seed": seed, "options": options})
        self._call(_UPDATE, update.SerializeToString())

    def _call(self, method: str, request: bytes) -> None:
        self._method = method
        self._future = self._methods[method].future(request, wait_for_ready=method == _START)


def start(launch: Launch, port: int) -> Engine:
    """Launch the game unless it is played in the editor, and begin to call it."""
    port, notices = _usable_port(launch, port), Notices()
    process = start_packaged(launch, "Schola", flags(launch, port))
    watch = Watch(launch, process, _START_HINT)
    return SteppedEngine(ScholaGame(launch, port, process, watch, notices), watch, notices)


def flags(launch: Launch, port: int) -> list[str]:
    """Return the plugin's and Unreal's flags for training."""
    rate = launch.settings.engine_settings.capture_frame_rate
    return [
        *(f"-ScholaPort={port}", "-ScholaDisableScript", "-UNATTENDED"),
        *(["-BENCHMARK", f"-FPS={rate}"] if rate > 0 else []),
        *([] if launch.draws else ["-nullRHI"]),
    ]


def _usable_port(launch: Launch, port: int) -> int:
    """Resolve port 0. A launched game's port must be free, or we might train another game."""
    if launch.by_hand:
        return port
    try:
        with socket.create_server((HOST, port)) as probe:
            return int(probe.getsockname()[1])
    except (OSError, OverflowError):
        raise not_started(
            launch,
            f"cannot have port {port} of {HOST}: end the program that has it, or choose another "
            "--base-port.",
        ) from None
