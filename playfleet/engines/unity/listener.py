"""The server that a player calls. Each connection has a thread, which also answers its calls."""

import socket
import socketserver
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from playfleet.engines.unity.grpc_connection import GrpcConnection, Hangup
from playfleet.engines.unity.messages import STATUS_CLOSING, Message

GOODBYE: bytes = Message(header={"status": STATUS_CLOSING}).SerializeToString()
MAX_MESSAGE_BYTES = 256 << 20

_FLUSH_SECONDS = 1.0
_KEPT_SECONDS = 30.0

Handler = Callable[[bytearray, Callable[[], None]], bytes | None]
"""Answers a call's body, or returns None to leave it for the next handler of the same port.

While it waits it calls its second argument now and then, so that a goodbye can overtake it.
"""

_kept: dict[int, "Listener"] = {}  # by port


class Listener(socketserver.ThreadingTCPServer):
    """A gRPC server on one port. Calls wait until it has a handler."""

    daemon_threads = True
    allow_reuse_address = sys.platform != "win32"  # on Windows, two runs could then share a port

    def __init__(self, host: str, port: int) -> None:
        """Start to listen. Port 0 is any free one. Raises OSError if it cannot be bound."""
        self.address_family = socket.AF_INET6 if ":" in host else socket.AF_INET
        super().__init__((host.strip("[]"), port), socketserver.BaseRequestHandler)
        self.port: int = self.server_address[1]
        self._handler: Handler | None = None
        self._handler_changed = threading.Condition()
        self._expiry: threading.Timer | None = None
        self._answering: dict[socket.socket, threading.Lock] = {}
        threading.Thread(target=self.serve_forever, args=[0.25], daemon=True).start()

    def set_handler(self, handler: Handler | None) -> None:
        """Set the handler of all calls, including those that are waiting for one."""
        with self._handler_changed:
            self._handler = handler
            self._handler_changed.notify_all()

    def keep(self) -> None:
        """Stay open for a while, for the next `listen` on this port: a player dials only once."""
        self.set_handler(None)
        _kept[self.port] = self
        self._expiry = threading.Timer(_KEPT_SECONDS, self._expire)
        self._expiry.daemon = True
        self._expiry.start()

    def close(self) -> None:
        """Say goodbye to waiting calls, and disconnect. The port is free when this returns."""
        self.set_handler(lambda *_: GOODBYE)
        self.shutdown()
        self.server_close()
        for connection, answering in list(self._answering.items()):
            if answering.acquire(timeout=_FLUSH_SECONDS):
                answering.release()
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)

    def finish_request(self, request: Any, client_address: Any) -> None:
        """Answer one connection's calls until it ends. socketserver calls this on a new thread."""
        answering = self._answering[request] = threading.Lock()
        with suppress(Hangup, OSError):
            request.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            connection = GrpcConnection(request, MAX_MESSAGE_BYTES)

            def poll() -> None:
                with suppress(Hangup):
                    if early := connection.poll_call():
                        connection.answer(early, self._reply_to(early.body, poll))

            while True:
                call = connection.next()
                with answering:
                    connection.answer(call, self._reply_to(call.body, poll))

    def shutdown_request(self, request: Any) -> None:
        """Forget a connection that has ended, and close its socket."""
        self._answering.pop(request, None)
        super().shutdown_request(request)

    def _expire(self) -> None:
        if _kept.pop(self.port, None) is self:
            self.close()

    def _reply_to(self, body: bytearray, poll: Callable[[], None]) -> bytes:
        handler = self._handler
        while handler is None or (reply := handler(body, poll)) is None:
            handler = self._next_handler(handler)
        return reply

    def _next_handler(self, declined: Handler | None) -> Handler | None:
        with self._handler_changed:
            self._handler_changed.wait_for(lambda: self._handler not in (None, declined))
            return self._handler


def listen(host: str, port: int) -> Listener:
    """Return the listener that was kept on this port, or else a new one. Raises OSError."""
    kept = _kept.pop(port, None)
    if kept is None:
        return Listener(host, port)
    assert kept._expiry is not None
    kept._expiry.cancel()
    return kept
