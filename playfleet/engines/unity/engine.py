"""One launch of a Unity player, or one Play in the Editor."""

import threading
from collections.abc import Callable
from pathlib import Path

from google.protobuf.message import DecodeError

from playfleet.core.engine import BadMessage, EngineGone, EngineStatus, ExchangeHandler
from playfleet.core.errors import UsageError
from playfleet.engines.builds.programs import find_build
from playfleet.engines.diagnostics.faults import Disconnected, raise_as_incident
from playfleet.engines.launch import Launch
from playfleet.engines.notices import Notices
from playfleet.engines.process import GameProcess, rotate_log
from playfleet.engines.stepping import not_started
from playfleet.engines.support.protos import Proto
from playfleet.engines.unity.grpc_connection import PREFIX
from playfleet.engines.unity.handoff import Handoff
from playfleet.engines.unity.listener import GOODBYE, MAX_MESSAGE_BYTES, Listener, listen
from playfleet.engines.unity.messages import STATUS_OK, Message
from playfleet.engines.unity.protocol import UnityProtocol
from playfleet.engines.watch import Watch

_START_HINT = "check that the build's first scene has an ML-Agents agent"


class _ConnectionFailed(Exception):
    """Carries the connection thread's exception to `play`, distinct from the handler's own."""

    def __init__(self, error: Exception) -> None:
        self.error = error


class UnityEngine:
    """The Engine for Unity.

    The player calls us, so exchanges arrive on its connection's thread. `UnityProtocol` decodes
    them, and `Handoff` passes them to the handler.
    """

    def __init__(self, launch: Launch, port: int) -> None:
        self._launched = not launch.by_hand
        self._notices = Notices()
        self._protocol = UnityProtocol(launch, self._notices)
        self._handoff = Handoff()
        self._in_call = threading.Lock()
        self._greeted = self._begun = self._replaced = self._closed = False
        self._listener = _listen(launch, port)
        try:
            process = _start_player(launch, self._listener.port) if self._launched else None
        except BaseException:
            self._listener.close()
            raise
        self._watch = Watch(launch, process, _START_HINT)
        self._listener.set_handler(self._call)

    def play(self, handler: ExchangeHandler, seconds: float) -> None:
        """Let the handler play for about `seconds`, or until it declines. Raises EngineGone."""
        try:
            self._handoff.play(handler, seconds, self._watch.check)
        except _ConnectionFailed as failed:
            raise_as_incident(failed.error, self._watch)

    def status(self) -> EngineStatus:
        """Return the game's state, and the notices that are new since the last call."""
        return self._watch.status(self._notices.take())

    def close(self) -> None:
        """End the game, and free the port unless a new Play is waiting on it. Idempotent."""
        if self._closed:
            return
        self._closed = True
        self._handoff.end(EngineGone())
        try:
            self._watch.close()
        finally:
            if self._replaced:
                self._listener.keep()
            else:
                self._listener.close()

    def _call(self, request: bytearray, poll: Callable[[], None]) -> bytes | None:
        """Answer a call, on its connection's thread. `play` raises whatever goes wrong here."""
        try:
            message = _parse(request)
            if self._greeted and not self._launched and _is_greeting(message):
                self._replaced = True  # by a new Play, after one that ended without a goodbye
                self._handoff.end(_ConnectionFailed(Disconnected()))
                return None
            if not self._greeted and not self._launched and not _is_greeting(message):
                return GOODBYE  # this Play began with an earlier trainer
            if message.header.status != STATUS_OK:
                raise Disconnected
            if not self._in_call.acquire(blocking=False):
                raise BadMessage("a message before the last one was answered.")
            try:
                return self._answer(message, poll)
            finally:
                self._in_call.release()
        except Exception as error:
            self._handoff.end(_ConnectionFailed(error))
            return GOODBYE

    def _answer(self, message: Proto, poll: Callable[[], None]) -> bytes:
        if _is_greeting(message) == self._greeted:
            raise BadMessage("a second greeting." if self._greeted else "no greeting.")
        if not self._greeted:
            self._greeted = True
            self._watch.connected()
            return self._protocol.greet(message.output.hello)
        if not self._begun:
            self._begun = True
            return self._protocol.begin()
        exchange = self._protocol.read(message.output)
        self._watch.heard(exchange)
        answer = self._handoff.serve(exchange, poll)
        if answer is None:
            return GOODBYE
        self._watch.answered(answer)
        return self._protocol.write(answer)


def _parse(body: bytearray) -> Proto:
    compressed, size = PREFIX.unpack_from(body) if len(body) >= PREFIX.size else (False, 0)
    request = memoryview(body)[PREFIX.size :]
    if size > MAX_MESSAGE_BYTES:
        raise BadMessage(
            f"a message of {size:,} bytes, over the limit of {MAX_MESSAGE_BYTES:,}: put "
            "fewer agents in each engine, or compress their images."
        )
    try:
        message = Message.FromString(request)
        if message.HasField("header") and size == len(request) and not compressed:
            return message
    except DecodeError:
        pass
    raise BadMessage(f"{len(request):,} bytes that are no ML-Agents message.")


def _is_greeting(message: Proto) -> bool:
    output = message.output
    return not output.HasField("step") and bool(output.hello.api_version)


def _listen(launch: Launch, port: int) -> Listener:
    host = launch.settings.fleet_settings.listen_host
    try:
        return listen(host, port)
    except OSError:
        cause = (
            f"port {port} of {host}, which is busy or not this machine's: end the program that "
            "has it, or choose another --base-port"
            if port
            else f"{host}: set fleet_settings.listen_host to an address of this machine"
        )
        raise not_started(launch, f"cannot listen on {cause}.") from None


def _start_player(launch: Launch, port: int) -> GameProcess:
    env = launch.settings.env_settings
    # The user's arguments come first, so that the program can be an interpreter or a wrapper.
    arguments = [*(env.env_args or ()), "--mlagents-port", str(port)]
    if not launch.draws:
        arguments += ["-nographics", "-batchmode"]
    elif launch.watched:  # or it would fill the screen until the first exchange sets its size
        engine = launch.settings.engine_settings
        arguments += ["-screen-fullscreen", "0"]
        arguments += ["-screen-width", str(engine.width), "-screen-height", str(engine.height)]
    lowered = [argument.lower() for argument in arguments]
    if "-logfile" in lowered:
        log = Path(arguments[lowered.index("-logfile") + 1])
    else:
        log = launch.log_dir.absolute() / f"Player-{launch.index}.log"
        rotate_log(log)
        arguments += ["-logFile", str(log)]
    output = launch.log_dir / f"Player-{launch.index}-output.log"
    try:
        return GameProcess([str(find_build(str(env.env_path))), *arguments], output, log)
    except (UsageError, OSError, ValueError) as error:
        raise not_started(launch, f"could not be launched: {error}") from None
