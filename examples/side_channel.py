"""A custom side channel, which names the level to play and keeps the game's remarks in a file.

In the config:

    fleet_settings:
      side_channels: [examples/side_channel.py:Remarks]

In the game, register a `SideChannel` whose `ChannelId` is the same GUID. It reads with
`IncomingMessage.ReadString` and writes with `OutgoingMessage.WriteString`.
"""

import struct
from pathlib import Path
from uuid import UUID


class Remarks:
    channel_id = UUID("7c1f3a52-9b0e-4d68-a1c4-52e8d7b6f903")

    def __init__(self, engine: int) -> None:
        """Runs again whenever the game is restarted, so each life is told its level."""
        self._file = Path(f"remarks-{engine}.txt")
        self._unsent = [_string(f"level {engine % 3}")]

    def receive(self, message: bytes) -> None:
        with self._file.open("ab") as file:
            file.write(message[4:] + b"\n")

    def outgoing(self) -> list[bytes]:
        messages, self._unsent = self._unsent, []
        return messages


def _string(text: str) -> bytes:
    """As Unity reads one: its length as a little-endian int32, and then ASCII."""
    return struct.pack("<i", len(text)) + text.encode("ascii")
