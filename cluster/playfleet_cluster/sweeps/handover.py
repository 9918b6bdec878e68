"""Gives a value to processes on this machine, without Ray's object store or a file in between."""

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
    """It may travel anywhere: it is of no use on another machine, or after the handover."""

    port: int
    key: bytes = field(repr=False)

    def redeem(self) -> T:
        with connection.Client((_LOOPBACK, self.port), authkey=self.key) as giver:
            value: T = giver.recv()
        return value


@contextmanager
def handing_over(value: T) -> Iterator[Ticket[T]]:
    key = secrets.token_bytes()

    class Handler(BaseRequestHandler):
        def handle(self) -> None:
            """Each side proves that it has the key. A stranger who says nothing delays nobody."""
            self.request.setblocking(True)
            with (
                connection.Connection(self.request.detach()) as taker,
                suppress(AuthenticationError, AssertionError, EOFError, OSError),
            ):
                connection.deliver_challenge(taker, key)
                connection.answer_challenge(taker, key)
                taker.send(value)

    with ThreadingTCPServer((_LOOPBACK, 0), Handler) as server:
        server.daemon_threads = True
        server.socket.listen()  # with the system's backlog, as many trials may start at once
        threading.Thread(target=server.serve_forever, args=[_POLL_SECONDS], daemon=True).start()
        try:
            yield Ticket(server.server_address[1], key)
        finally:
            server.shutdown()
