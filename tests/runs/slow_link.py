"""A proxy on loopback whose connections share one slow link, as equals."""

import socket
import threading
import time
from contextlib import contextmanager, suppress
from socketserver import BaseRequestHandler, ThreadingTCPServer

PACKET_BYTES = 2**15


class SlowLink(ThreadingTCPServer):
    daemon_threads = True
    request_queue_size = 64

    def __init__(self, target, bytes_a_second):
        super().__init__(("127.0.0.1", 0), _Connection)
        self.target, self.port = target, self.server_address[1]
        self.carried = 0
        self._rate, self._free_at, self._lock = bytes_a_second, 0.0, threading.Lock()

    def relay(self, source, sink):
        with suppress(OSError):
            while packet := source.recv(PACKET_BYTES):
                with self._lock:
                    due = max(self._free_at, time.monotonic()) + len(packet) / self._rate
                    self._free_at, self.carried = due, self.carried + len(packet)
                time.sleep(max(0, due - time.monotonic()))
                sink.sendall(packet)
        with suppress(OSError):
            sink.shutdown(socket.SHUT_RDWR)


class _Connection(BaseRequestHandler):
    def handle(self):
        with socket.create_connection(("127.0.0.1", self.server.target)) as far:
            threading.Thread(
                target=self.server.relay, args=(far, self.request), daemon=True
            ).start()
            self.server.relay(self.request, far)


@contextmanager
def slow_link(port, bytes_a_second):
    with SlowLink(port, bytes_a_second) as link:
        threading.Thread(target=link.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield link
        finally:
            link.shutdown()
