"""The gRPC server that a player calls."""

import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from queue import SimpleQueue
from typing import Any, cast

import grpc

from playfleet.engines.unity.messages import CLOSING, METHOD, SERVICE, Message

GOODBYE: bytes = Message(header={"status": CLOSING}).SerializeToString()

# Far above our own limit on a message, because gRPC refuses a larger one without telling us.
_TRANSPORT_LIMIT = 1 << 30
_THREADS = 3  # a goodbye or a new greeting can overtake a call that waits
_FLUSH_SECONDS = 1.0
_KEPT_SECONDS = 30.0

Handler = Callable[[bytes], bytes | None]
"""Answers a call, or returns None to leave it for the next handler of the same port."""

_kept: dict[int, "Listener"] = {}  # by port


class Listener:
    """Calls wait until it has a handler."""

    def __init__(self, host: str, port: int) -> None:
        """Port 0 is any free one. Raises RuntimeError if the address cannot be bound."""
        self._handler: Handler | None = None
        self._handler_changed = threading.Condition()
        self._expiry: threading.Timer | None = None
        self._pool = _DaemonPool()
        method: grpc.RpcMethodHandler[bytes, bytes] = grpc.unary_unary_rpc_method_handler(
            self._call
        )
        self._server = grpc.server(
            cast(ThreadPoolExecutor, self._pool),
            [grpc.method_handlers_generic_handler(SERVICE, {METHOD: method})],
            options=[
                ("grpc.so_reuseport", 0),  # or a second run would share a busy port in silence
                ("grpc.max_receive_message_length", _TRANSPORT_LIMIT),
            ],
        )
        address = f"[{host.strip('[]')}]:{port}" if ":" in host else f"{host}:{port}"
        self.port = self._server.add_insecure_port(address)
        self._pool.start()
        self._server.start()

    def hand_to(self, handler: Handler | None) -> None:
        with self._handler_changed:
            self._handler = handler
            self._handler_changed.notify_all()

    def keep(self) -> None:
        """Stay open a while for the next `listen` on this port: a player dials only once."""
        self.hand_to(None)
        _kept[self.port] = self
        self._expiry = threading.Timer(_KEPT_SECONDS, self._expire)
        self._expiry.daemon = True
        self._expiry.start()

    def close(self) -> None:
        """The port is free when this returns."""
        self.hand_to(lambda _: GOODBYE)
        self._server.stop(_FLUSH_SECONDS).wait()
        self._pool.shutdown()

    def _expire(self) -> None:
        if _kept.pop(self.port, None) is self:
            self.close()

    def _call(self, request: bytes, context: grpc.ServicerContext) -> bytes:
        handler = self._handler
        while handler is None or (reply := handler(request)) is None:
            handler = self._successor(handler)
        return reply

    def _successor(self, declined: Handler | None) -> Handler | None:
        with self._handler_changed:
            self._handler_changed.wait_for(lambda: self._handler not in (None, declined))
            return self._handler


def listen(host: str, port: int) -> Listener:
    kept = _kept.pop(port, None)
    if kept is None:
        return Listener(host, port)
    assert kept._expiry is not None
    kept._expiry.cancel()
    return kept


class _DaemonPool:
    """Python joins a ThreadPoolExecutor at exit, so a call that waits would keep us alive."""

    def __init__(self) -> None:
        self._jobs: SimpleQueue[tuple[Callable[[], Any], Future[Any]] | None] = SimpleQueue()

    def start(self) -> None:
        for _ in range(_THREADS):
            threading.Thread(target=self._work, name="unity", daemon=True).start()

    def submit(self, job: Callable[..., Any], *arguments: Any) -> Future[Any]:
        future: Future[Any] = Future()
        self._jobs.put((partial(job, *arguments), future))
        return future

    def shutdown(self) -> None:
        for _ in range(_THREADS):
            self._jobs.put(None)

    def _work(self) -> None:
        for job, future in iter(self._jobs.get, None):
            try:
                future.set_result(job())
            except Exception as error:
                future.set_exception(error)
