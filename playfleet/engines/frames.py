"""A loopback connection that carries length-prefixed messages."""

import socket
from contextlib import suppress

from playfleet.core.engine import BadMessage
from playfleet.engines.stepping import CHECK_INTERVAL, Disconnected

HOST = "127.0.0.1"
MAX_MESSAGE_BYTES = 256 << 20


class Frames:
    """The server's end of the connection. No call blocks for longer than CHECK_INTERVAL."""

    def __init__(self, port: int) -> None:
        """Start to listen. Port 0 is any free one. Raises OSError."""
        self._socket = socket.create_server((HOST, port))
        self._socket.settimeout(CHECK_INTERVAL)
        self.port: int = self._socket.getsockname()[1]
        self.connected = False
        self._incoming, self._outgoing = bytearray(), bytearray()
        self._chunk = memoryview(bytearray(1 << 18))

    def accept(self) -> bool:
        """Wait briefly for the game to connect, and return whether it has."""
        with suppress(TimeoutError):
            connection, _ = self._socket.accept()
            self._socket.close()
            self._socket, self.connected = connection, True
            connection.settimeout(CHECK_INTERVAL)
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        return self.connected

    def send(self, body: bytes) -> None:
        """Send a message. Whatever the game does not take now is sent during `receive`."""
        self._outgoing += len(body).to_bytes(4, "little") + body
        self._transfer()

    def receive(self) -> bytearray | None:
        """Return the next message, or None until all of it has come. Raises Disconnected."""
        if (body := self._take()) is None:
            self._transfer()
            body = self._take()
        return body

    def close(self) -> None:
        """Close the connection, or stop listening if there is none yet."""
        self._socket.close()

    def _take(self) -> bytearray | None:
        if len(self._incoming) < 4:
            return None
        size = int.from_bytes(self._incoming[:4], "little")
        if size > MAX_MESSAGE_BYTES:
            raise BadMessage(
                f"a message of {size:,} bytes, over the limit of {MAX_MESSAGE_BYTES:,}: put fewer "
                "agents in each game, or give them smaller images."
            )
        if len(self._incoming) < 4 + size:
            return None
        body, self._incoming = self._incoming[4 : 4 + size], self._incoming[4 + size :]
        return body

    def _transfer(self) -> None:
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
