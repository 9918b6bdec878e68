"""Side channels: engine settings, environment parameters, statistics and users' messages."""

import struct
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Protocol
from uuid import UUID

from playfleet.core.engine import Aggregation, BadMessage, Parameters, Sampler, Statistic
from playfleet.core.errors import PlayfleetError
from playfleet.engines.launch import Launch
from playfleet.settings.plugins import load_class

_ENGINE = UUID("e951342c-4f7e-11ea-b238-784f4387d1f7").bytes_le
_PARAMETERS = UUID("534c891e-810f-11ea-a9d0-822485860400").bytes_le
_STATISTICS = UUID("a1d8f7b7-cec8-50f9-b78b-d3e165a78520").bytes_le
_FRAME = struct.Struct("<16sI")  # the channel, and the length of what follows
_SAMPLERS = ("uniform", "gaussian", "multirangeuniform")


class SideChannel(Protocol):
    """What a class in `fleet_settings.side_channels` provides. Each launch makes a new one."""

    channel_id: UUID

    def __init__(self, engine: int) -> None:
        """`engine` is the engine's index in the fleet."""

    def receive(self, message: bytes) -> None:
        """Called with each message that the game sends on this channel."""

    def outgoing(self) -> Iterable[bytes]:
        """Return the messages to send. Called before the first episode and at every exchange."""


class SideChannels:
    """Routes one game's side channel messages to the user's classes and to statistics."""

    def __init__(self, launch: Launch, notify: Callable[[str], None]) -> None:
        self._notify = notify
        self._users: dict[bytes, tuple[str, SideChannel]] = {}
        for reference in launch.settings.fleet_settings.side_channels:
            channel_class = load_class(reference)
            with _errors_named_for(reference):
                channel = channel_class(launch.index)
                address = UUID(str(channel.channel_id)).bytes_le
            if address in self._users:
                raise PlayfleetError(
                    f"The side channels {self._users[address][0]} and {reference} have the same "
                    "channel_id. Give each its own."
                )
            self._users[address] = reference, channel

    def receive(self, data: bytes) -> list[Statistic]:
        """Deliver the game's messages to the user's channels, and return its statistics."""
        statistics = []
        for address, message in _frames(data):
            if address in self._users:
                reference, channel = self._users[address]
                with _errors_named_for(reference):
                    channel.receive(message)
            elif address == _STATISTICS:
                statistics.append(_statistic(message))
            else:
                self._notify(
                    f"The game sends on the side channel {UUID(bytes_le=address)}, which nothing "
                    "reads. To read it, name a class in fleet_settings.side_channels."
                )
        return statistics

    def outgoing(self) -> bytes:
        """Encode the messages that the user's channels want to send now."""
        data = b""
        for address, (reference, channel) in self._users.items():
            with _errors_named_for(reference):
                data += b"".join([_frame(address, message) for message in channel.outgoing()])
        return data


def engine_frames(launch: Launch) -> bytes:
    """Encode the engine settings: resolution, quality, time scale and frame rates."""
    engine = launch.settings.engine_settings
    messages = [
        struct.pack("<iii", 0, engine.width, engine.height),
        struct.pack("<ii", 1, engine.quality_level),
        struct.pack("<if", 2, engine.time_scale),
        struct.pack("<ii", 3, engine.target_frame_rate),
        struct.pack("<ii", 4, engine.capture_frame_rate),
    ]
    return b"".join(_frame(_ENGINE, message) for message in messages)


def parameter_frames(parameters: Parameters) -> bytes:
    """Encode environment parameters, both constants and samplers."""
    return b"".join(_frame(_PARAMETERS, _parameter(*item)) for item in parameters.items())


def _parameter(name: str, value: float | Sampler) -> bytes:
    key = struct.pack("<i", len(name.encode())) + name.encode()
    if not isinstance(value, Sampler):
        return key + struct.pack("<if", 0, value)
    head = struct.pack("<iii", 1, value.seed % 2**31, _SAMPLERS.index(value.kind))
    count = struct.pack("<i", len(value.values)) if value.kind == "multirangeuniform" else b""
    return key + head + count + struct.pack(f"<{len(value.values)}f", *value.values)


def _statistic(message: bytes) -> Statistic:
    try:
        (length,) = struct.unpack_from("<I", message)
        value, aggregation = struct.unpack_from("<fi", message, 4 + length)
        key = message[4 : 4 + length].decode(errors="replace")
        return Statistic(key, value, Aggregation(aggregation))
    except (struct.error, ValueError):
        raise BadMessage("a statistic that cannot be read.") from None


def _frame(address: bytes, message: bytes) -> bytes:
    return _FRAME.pack(address, len(message)) + message


def _frames(data: bytes) -> Iterator[tuple[bytes, bytes]]:
    end = 0
    while end + _FRAME.size <= len(data):
        address, length = _FRAME.unpack_from(data, end)
        end += _FRAME.size + length
        if end <= len(data):
            yield address, data[end - length : end]
    if end != len(data):
        raise BadMessage("side channel data that ends in the middle of a message.")


@contextmanager
def _errors_named_for(reference: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        raise PlayfleetError(
            f"The side channel {reference} failed with {type(error).__name__}: {error}. "
            "Fix it, or take it out of fleet_settings.side_channels."
        ) from error
