"""Passes a secret value to processes on this machine, without Ray's object store or a file."""

import secrets
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from multiprocessing import AuthenticationError, connection
from socketserver import BaseRequestHandler, ThreadingTCPServer
from typing import Generic, TypeVar

T = TypeVar("T")

_LOOPBACK = "127.0.0.1"
_POLL_SECONDS = 0.1


@dataclass(frozen=True, slots=True)
class Ticket(Generic[T]):
    """The port and key with which to fetch a value.

    It is safe to send through Ray: it is useless on another machine, or once serving has ended.
    """

    port: int
    key: bytes = field(repr=False)

    def redeem(self) -> T:
        """Fetch the value. This can be done any number of times."""
        with connection.Client((_LOOPBACK, self.port), authkey=self.key) as server:
            value: T = server.recv()
        return value


@contextmanager
def serve_value(value: T) -> Iterator[Ticket[T]]:
    """Serve a value on loopback during the block, and give the ticket that fetches it."""
    key = secrets.token_bytes()

    class Handler(BaseRequestHandler):
        def handle(self) -> None:
            """Authenticate both sides, then send. A silent client blocks only its own thread."""
            self.request.setblocking(True)
            with (
                connection.Connection(self.request.detach()) as client,
                suppress(AuthenticationError, AssertionError, EOFError, OSError),
            ):
                connection.deliver_challenge(client, key)
                connection.answer_challenge(client, key)
                client.send(value)

    with ThreadingTCPServer((_LOOPBACK, 0), Handler) as server:
        server.daemon_threads = True
        server.socket.listen()  # with the system's backlog, as many trials may start at once
        threading.Thread(target=server.serve_forever, args=[_POLL_SECONDS], daemon=True).start()
        try:
            yield Ticket(server.server_address[1], key)
        finally:
            server.shutdown()
