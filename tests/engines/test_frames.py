import socket
from contextlib import closing

import pytest

from playfleet.engines.frames import HOST, Frames
from playfleet.engines.stepping import Disconnected


def test_messages_that_came_together_are_all_given_before_the_hang_up():
    with closing(Frames(0)) as frames:
        with socket.create_connection((HOST, frames.port)) as game:
            game.sendall(b"\3\0\0\0one\3\0\0\0two")
        assert frames.accept()
        assert [frames.receive(), frames.receive()] == [b"one", b"two"]
        with pytest.raises(Disconnected):
            frames.receive()
