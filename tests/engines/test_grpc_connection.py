"""Our gRPC server against gRPC's own clients, and against bytes written by hand."""

import os
import socket
import subprocess
import sys
from pathlib import Path

import grpc
import pytest

from playfleet.engines.unity import grpc_connection
from playfleet.engines.unity.listener import Listener


@pytest.fixture
def port():
    listener = Listener("127.0.0.1", 0)
    listener.set_handler(lambda body, _: bytes(body[grpc_connection.PREFIX.size :][: 2**22]))
    yield listener.port
    listener.close()


@pytest.mark.parametrize("python", ["current", "as Unity bundles it"])
def test_messages_of_every_size_come_back_whole(port, python):
    program = sys.executable if python == "current" else os.environ.get("PYTHON_WITH_GRPC_1_10")
    if not program:
        pytest.skip("PYTHON_WITH_GRPC_1_10 names no Python with grpcio 1.10")
    command = [program, Path(__file__).with_name("grpc_client.py"), str(port)]
    assert subprocess.run(command, capture_output=True, check=True).stdout.split() == [b"1013"]


@pytest.mark.slow
def test_a_connection_outlasts_its_first_window(port):
    with grpc.insecure_channel(f"127.0.0.1:{port}", [("grpc.enable_http_proxy", 0)]) as channel:
        call, request = channel.unary_unary("/any/Method"), bytes(2**25)
        for _ in range(2**31 // len(request) + 1):
            assert len(call(request, timeout=60)) == 2**22


def frame(kind, flags, stream, payload=b""):
    return len(payload).to_bytes(3, "big") + bytes([kind, flags, 0, 0, 0, stream]) + payload


def frames_from(connection):
    file = connection.makefile("rb")
    while head := file.read(9):
        yield head[3], head[4], file.read(int.from_bytes(head[:3], "big"))


def test_a_narrow_window_padding_and_pings_a_byte_at_a_time(port):
    message = b"\0\0\0\0\3abc"
    sent = grpc_connection.PREFACE + frame(4, 0, 0, b"\0\4\0\0\0\6") + frame(6, 0, 0, b"12345678")
    sent += frame(1, 4, 1, b"\x83") + frame(0, 8, 1, b"\2" + message + b"\0\0") + frame(0, 1, 1)
    with socket.create_connection(("127.0.0.1", port), timeout=60) as connection:
        for byte in sent:
            connection.sendall(bytes([byte]))
        frames = frames_from(connection)
        before = [next(frames) for _ in range(6)]
        assert before[2:4] == [(4, 1, b""), (6, 1, b"12345678")]
        assert before[5] == (0, 0, message[:6])
        connection.sendall(frame(8, 0, 1, b"\0\0\0\2"))
        assert next(frames) == (0, 0, message[6:])
        assert next(frames)[:2] == (1, 5)


def test_continued_headers_a_reset_during_a_reply_and_a_window_that_settings_widen(port):
    def call(stream):
        headers = frame(1, 0, stream, b"\x83") + frame(9, 4, stream, b"\x86")
        return headers + frame(0, 1, stream, message)

    message = b"\0\0\0\0\3abc"
    with socket.create_connection(("127.0.0.1", port), timeout=60) as connection:
        connection.sendall(grpc_connection.PREFACE + frame(4, 0, 0, b"\0\4\0\0\0\6") + call(1))
        frames = frames_from(connection)
        assert [next(frames) for _ in range(5)][-1] == (0, 0, message[:6])
        connection.sendall(frame(3, 0, 1, b"\0\0\0\x08") + call(3))
        assert [next(frames) for _ in range(2)][-1] == (0, 0, message[:6])
        connection.sendall(frame(4, 0, 0, b"\0\4\0\0\0\x08"))
        assert [next(frames) for _ in range(2)] == [(4, 1, b""), (0, 0, message[6:])]
        assert next(frames)[:2] == (1, 5)


@pytest.mark.parametrize(
    "sent",
    [
        b"GET / HTTP/1.1\r\nHost: localhost\r\n\r\n",
        grpc_connection.PREFACE + b"\xff\xff\xff\0\0\0\0\0\1",
        grpc_connection.PREFACE + frame(8, 0, 0, b"\1"),
        grpc_connection.PREFACE + b"".join(frame(1, 4, 2 * n + 1) for n in range(17)),
    ],
    ids=["a browser", "a huge frame", "a short frame", "too many calls"],
)
def test_anything_else_is_hung_up_on(port, sent):
    with socket.create_connection(("127.0.0.1", port), timeout=60) as connection:
        connection.sendall(sent)
        assert [kind for kind, _, _ in frames_from(connection)] == [4, 8]
