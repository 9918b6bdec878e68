"""The plugin's connection: JSON objects over TCP, each after its length."""

import json
import re
import socket
from contextlib import suppress
from typing import Any

import orjson

from playfleet.core.engine import BadMessage
from playfleet.engines.stepping import CHECK_INTERVAL, Disconnected

HOST = "127.0.0.1"  # fixed in the plugin
LARGEST_MESSAGE = 256 << 20

Message = dict[str, Any]

_NOT_FINITE = re.compile(rb"(?<=[\[,:])\s*-?(?:nan|inf)(?:\(ind\))?(?=\s*[\],}])")


class Wire:
    """No call waits longer than CHECK_INTERVAL, whatever the game does."""

    def __init__(self, port: int) -> None:
        """Listens at once. Raises OSError."""
        self._socket = socket.create_server((HOST, port))
        self._socket.settimeout(CHECK_INTERVAL)
        self.port: int = self._socket.getsockname()[1]
        self.connected = False
        self._incoming, self._outgoing = bytearray(), bytearray()
        self._chunk = memoryview(bytearray(1 << 18))

    def accept(self) -> bool:
        with suppress(TimeoutError):
            connection, _ = self._socket.accept()
            self._socket.close()
            self._socket, self.connected = connection, True
            connection.settimeout(CHECK_INTERVAL)
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        return self.connected

    def send(self, message: Message) -> None:
        """What the game does not take now goes out during `receive`."""
        body = orjson.dumps(message)
        if not body.isascii():  # the plugin reads nothing else, and orjson does not escape
            body = json.dumps(message).encode()
        self._outgoing += len(body).to_bytes(4, "little") + body
        self._move()

    def receive(self) -> Message | None:
        """None until a whole message has come."""
        self._move()
        if len(self._incoming) < 4:
            return None
        size = int.from_bytes(self._incoming[:4], "little")
        if size > LARGEST_MESSAGE:
            raise BadMessage(
                f"a message of {size:,} bytes, over the limit of {LARGEST_MESSAGE:,}: put fewer "
                "agents in each game, or give them smaller images."
            )
        if len(self._incoming) < 4 + size:
            return None
        body, self._incoming = self._incoming[4 : 4 + size], self._incoming[4 + size :]
        return _parse(body)

    def close(self) -> None:
        self._socket.close()

    def _move(self) -> None:
        """Write if anything is left to write, and otherwise read."""
        try:
            if self._outgoing:
                del self._outgoing[: self._socket.send(self._outgoing)]
            elif count := self._socket.recv_into(self._chunk):
                self._incoming += self._chunk[:count]
            else:
                raise Disconnected
        except TimeoutError:
            pass
        except OSError:
            raise Disconnected from None


def _parse(body: bytearray) -> Message:
    try:
        try:
            message = orjson.loads(body)
        except orjson.JSONDecodeError:
            # Godot writes bare `nan` and `inf`, or 1e99999, which spoil only their agent's step.
            message = json.loads(_NOT_FINITE.sub(b"NaN", body))
    except (ValueError, RecursionError):
        message = None
    if not isinstance(message, dict):
        raise BadMessage(f"{len(body):,} bytes that are no JSON object: {bytes(body[:40])!r}.")
    return message
