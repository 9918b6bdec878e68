"""Learning Agents over TCP. We listen, and the game connects once."""

import socket
import struct
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from playfleet.core.engine import BadMessage
from playfleet.engines.stepping import CHECK_INTERVAL, Disconnected
from playfleet.engines.unreal.config import MAX_CONFIG_BYTES, SessionConfig, read_config, read_json
from playfleet.engines.unreal.link import Experience

_CONFIG, _EXPERIENCE, _WEIGHTS, _NETWORK, _COMPLETE, _STOP, _PING = range(1, 8)

T = TypeVar("T")


class SocketLink:
    """A `Link` on which each message is a type byte, followed by its data."""

    _config: SessionConfig

    def __init__(self, host: str, port: int, closing: threading.Event) -> None:
        self._closing = closing
        self._socket = socket.create_server((host, port))  # the listener, and then the connection
        self._socket.settimeout(CHECK_INTERVAL)
        host, port = self._socket.getsockname()  # in numbers, which is all that the engine reads
        host = "127.0.0.1" if host == "0.0.0.0" else host
        self.flags = [f"-LearningAgentsIpAddress={host}", f"-LearningAgentsPort={port}"]
        self.directions = f"Ip Address {host} and Port {port}"

    def greet(self) -> tuple[SessionConfig, list[bytes]]:
        """Accept the game's connection, and read its config and its four networks."""
        with self._socket as listener:
            while not self._accept(listener):
                self._socket.close()
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._expect(_CONFIG, "its config")
        (length,) = self._numbers(1)
        if not 0 < length <= MAX_CONFIG_BYTES:
            raise BadMessage(f"a config of {length:,} bytes; the limit is {MAX_CONFIG_BYTES:,}.")
        self._config = read_config(read_json(self._read("u1", (length,)).tobytes()))
        networks = []
        for index, size in enumerate(self._config.network_sizes):
            self._expect(_NETWORK, "a network")
            if (found := self._numbers(1)[0]) != index:
                raise BadMessage(f"network {found} in place of network {index}.")
            networks.append(self._read("u1", (size,)).tobytes())
        return self._config, networks

    def receive(self) -> Experience:
        """Read the next batch. Raises BadMessage if it is larger than announced."""
        self._expect(_EXPERIENCE, "a batch")
        *_, episodes, steps = self._numbers(3 if self._config.oldest else 4)
        self._config.check_counts(episodes, steps)
        arrays = self._config.arrays(episodes, steps)
        return {name: self._read(*layout) for name, layout in arrays.items()}

    def ping(self) -> None:
        """Send the byte that restarts the game's timeout."""
        self._write(bytes([_PING]))

    def answer(self, networks: list[bytes], version: int) -> None:
        """Send all four networks in one write."""
        self._write(self._encode_networks(networks, version))

    def complete(self, networks: list[bytes], version: int) -> None:
        """Send the final networks and "complete", and wait until the game disconnects.

        It is one write, so that the game sees "complete" before it plays on. The game reads one
        such byte for each network.
        """
        self._write(self._encode_networks(networks, version) + bytes([_COMPLETE] * len(networks)))
        with suppress(Disconnected):
            while True:
                self._read("u1", (1 << 16,))

    def reopened(self) -> bool:
        """Return False: a game never connects twice, and exits by itself."""
        return False

    def close(self) -> None:
        """Close the connection, or stop listening if there is none yet."""
        self._socket.close()

    def _accept(self, listener: socket.socket) -> bool:
        """Accept a connection. Returns False if it closes without data, as a port probe does."""
        self._socket, _ = self._retry_until_closed(listener.accept)
        self._socket.settimeout(CHECK_INTERVAL)
        with suppress(Disconnected):
            return bool(self._retry_until_closed(self._socket.recv, 1, socket.MSG_PEEK))
        return False

    def _encode_networks(self, networks: list[bytes], version: int) -> bytes:
        stamp = b"" if self._config.oldest else struct.pack("<i", version % 2**31)
        return b"".join(
            struct.pack("<Bi", _WEIGHTS, index) + stamp + network
            for index, network in enumerate(networks)
        )

    def _expect(self, signal: int, what: str) -> None:
        found = self._read("u1", (1,))[0]
        if found == _STOP:
            raise Disconnected
        if found != signal:
            raise BadMessage(f"a message of type {found} in place of {what}.")

    def _numbers(self, count: int) -> list[int]:
        return [int(number) for number in self._read("<i4", (count,))]

    def _read(self, dtype: str, shape: tuple[int, ...]) -> NDArray[Any]:
        array = np.empty(shape, dtype)
        self._transfer(self._socket.recv_into, array.reshape(-1).view(np.uint8).data)
        return array

    def _write(self, message: bytes) -> None:
        self._transfer(self._socket.send, memoryview(message))

    def _transfer(self, transfer: Callable[[memoryview], int], rest: memoryview) -> None:
        while rest:
            if not (moved := self._retry_until_closed(transfer, rest)):
                raise Disconnected
            rest = rest[moved:]

    def _retry_until_closed(self, call: Callable[..., T], *arguments: object) -> T:
        while not self._closing.is_set():
            try:
                return call(*arguments)
            except TimeoutError:
                continue
            except OSError:
                break
        raise Disconnected
