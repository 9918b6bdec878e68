"""Unary gRPC calls from one HTTP/2 connection (RFC 9113), read and answered on one thread.

grpcio's server passes each call between threads five times, which costs more than deciding for a
dozen agents. A player calls one method, one call at a time, so no header needs to be decoded.
"""

import selectors
import socket
import struct
from collections import deque
from dataclasses import dataclass, field

PREFACE = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"
PREFIX = struct.Struct(">?I")  # of a gRPC message: whether it is compressed, and its length
MAX_OPEN_CALLS = 16

_DATA, _HEADERS, _RESET, _SETTINGS, _PING, _WINDOW_UPDATE = 0, 1, 3, 4, 6, 8
_END_STREAM, _ACK, _END_HEADERS, _PADDED = 1, 1, 4, 8
_INITIAL_WINDOW, _MAX_FRAME = 4, 5
_FRAME, _SETTING, _AMOUNT = struct.Struct(">IBI"), struct.Struct(">HI"), struct.Struct(">I")
_FIRST_WINDOW, _MAX_WINDOW = 2**16 - 1, 2**31 - 1
_MAX_SENT_FRAME, _MAX_RECEIVED_FRAME = 2**14, 2**20  # every client accepts 2**14

# HPACK (RFC 7541), without its dynamic table: `:status: 200`, `content-type` and the trailer.
_NO_TABLE, _OPENING = b"\x20", b"\x88\x0f\x10\x10application/grpc"
_TRAILER = b"\x00\x0bgrpc-status\x010"


class Hangup(Exception):
    """The client has disconnected, or does not speak gRPC."""


@dataclass(slots=True)
class Call:
    """One gRPC call, which is one HTTP/2 stream."""

    stream: int
    window: int  # how much of the reply the client has room for
    body: bytearray = field(default_factory=bytearray)  # with its PREFIX
    complete: bool = False


class GrpcConnection:
    """The server's side of one connection. Its methods block, and raise Hangup."""

    def __init__(self, connection: socket.socket, max_bytes: int) -> None:
        """Do the HTTP/2 handshake. A call above `max_bytes` is returned early, incomplete."""
        self._socket, self._max_bytes = connection, max_bytes
        self._chunk = memoryview(bytearray(1 << 18))
        self._incoming, self._outgoing = bytearray(), bytearray()
        self._open: dict[int, Call] = {}
        self._waiting: deque[Call] = deque()
        self._window = self._stream_window = _FIRST_WINDOW
        self._received = 0  # bytes since our last WINDOW_UPDATE
        self._opening = _NO_TABLE + _OPENING

        settings = [(_INITIAL_WINDOW, _MAX_WINDOW), (_MAX_FRAME, _MAX_RECEIVED_FRAME)]
        self._write(_SETTINGS, 0, 0, b"".join(_SETTING.pack(*each) for each in settings))
        self._write(_WINDOW_UPDATE, 0, 0, _AMOUNT.pack(_MAX_WINDOW - _FIRST_WINDOW))
        while len(self._incoming) < len(PREFACE):
            self._receive()
        if not self._incoming.startswith(PREFACE):
            raise Hangup
        del self._incoming[: len(PREFACE)]
        self._read_frames()

    def next(self) -> Call:
        """Wait for the next complete call."""
        while not self._waiting:
            self._receive()
            self._read_frames()
        if self._outgoing:  # a ping should not have to wait for the answer
            self._flush()
        return self._waiting.popleft()

    def poll_call(self) -> Call | None:
        """Return a call that came while another is being answered, or None. It never waits."""
        if not self._waiting and self._readable():
            self._receive()
            self._read_frames()
            self._flush()
        return self._waiting.popleft() if self._waiting else None

    def answer(self, call: Call, reply: bytes) -> None:
        """Send the reply to a call, within the client's flow-control window."""
        if call.stream not in self._open:  # it was cancelled
            return
        self._write(_HEADERS, _END_HEADERS, call.stream, self._opening)
        self._opening, rest = _OPENING, memoryview(PREFIX.pack(False, len(reply)) + reply)
        while rest and call.stream in self._open:
            size = min(len(rest), _MAX_SENT_FRAME, call.window, self._window)
            if size > 0:
                self._write(_DATA, 0, call.stream, rest[:size])
                call.window -= size
                self._window -= size
                rest = rest[size:]
            else:
                self._receive()
                self._read_frames()
        if self._open.pop(call.stream, None):
            self._write(_HEADERS, _END_HEADERS | _END_STREAM, call.stream, _TRAILER)
        self._flush()

    def _readable(self) -> bool:
        with selectors.DefaultSelector() as selector:
            selector.register(self._socket, selectors.EVENT_READ)
            return bool(selector.select(0))

    def _read_frames(self) -> None:
        data, start = self._incoming, 0
        try:
            while len(data) - start >= _FRAME.size:
                length_and_kind, flags, stream = _FRAME.unpack_from(data, start)
                length, body = length_and_kind >> 8, start + _FRAME.size
                if length > _MAX_RECEIVED_FRAME:
                    raise Hangup
                if body + length > len(data):
                    break
                start = body + length
                self._take(length_and_kind & 0xFF, flags, stream & _MAX_WINDOW, data[body:start])
        except (struct.error, IndexError):
            raise Hangup from None
        del data[:start]

    def _take(self, kind: int, flags: int, stream: int, payload: bytearray) -> None:
        """Handle one frame. Other kinds can be ignored, since no header is ever decoded."""
        if kind == _DATA:
            self._take_data(flags, stream, payload)
        elif kind == _HEADERS:
            self._open.setdefault(stream, Call(stream, self._stream_window))
            if len(self._open) > MAX_OPEN_CALLS:
                raise Hangup
        elif kind == _WINDOW_UPDATE:
            amount = _AMOUNT.unpack(payload)[0] & _MAX_WINDOW
            if not stream:
                self._window += amount
            elif call := self._open.get(stream):
                call.window += amount
        elif kind == _RESET:
            self._open.pop(stream, None)
        elif kind == _PING and not flags & _ACK:
            self._write(_PING, _ACK, 0, payload)
        elif kind == _SETTINGS and not flags & _ACK:
            window = dict(_SETTING.iter_unpack(payload)).get(_INITIAL_WINDOW, self._stream_window)
            for call in self._open.values():
                call.window += window - self._stream_window
            self._stream_window = window
            self._write(_SETTINGS, _ACK, 0, b"")

    def _take_data(self, flags: int, stream: int, payload: bytearray) -> None:
        self._received += len(payload)
        if self._received > _MAX_WINDOW // 2:
            self._write(_WINDOW_UPDATE, 0, 0, _AMOUNT.pack(self._received))
            self._received = 0
        call = self._open.get(stream)
        if call is None or call.complete:
            return
        call.body += payload[1 : len(payload) - payload[0]] if flags & _PADDED else payload
        announced = PREFIX.unpack_from(call.body)[1] if len(call.body) >= PREFIX.size else 0
        if flags & _END_STREAM or max(announced, len(call.body) - PREFIX.size) > self._max_bytes:
            call.complete = True
            self._waiting.append(call)

    def _write(
        self, kind: int, flags: int, stream: int, payload: bytes | bytearray | memoryview
    ) -> None:
        self._outgoing += _FRAME.pack(len(payload) << 8 | kind, flags, stream)
        self._outgoing += payload

    def _flush(self) -> None:
        try:
            self._socket.sendall(self._outgoing)
        except OSError:
            raise Hangup from None
        self._outgoing.clear()

    def _receive(self) -> None:
        if self._outgoing:
            self._flush()
        try:
            count = self._socket.recv_into(self._chunk)
        except OSError:
            raise Hangup from None
        if not count:
            raise Hangup
        self._incoming += self._chunk[:count]
