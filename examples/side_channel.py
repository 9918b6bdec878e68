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
    """Sends the game its level once, and appends its messages to `remarks-N.txt`."""

    channel_id = UUID("7c1f3a52-9b0e-4d68-a1c4-52e8d7b6f903")

    def __init__(self, engine: int) -> None:
        """Queue the level. This runs again at each restart, so a restarted game gets it too."""
        self._file = Path(f"remarks-{engine}.txt")
        self._unsent = [_string(f"level {engine % 3}")]

    def receive(self, message: bytes) -> None:
        """Append a string from the game to the file, without its length prefix."""
        with self._file.open("ab") as file:
            file.write(message[4:] + b"\n")

    def outgoing(self) -> list[bytes]:
        """Return the messages that have not been sent yet."""
        messages, self._unsent = self._unsent, []
        return messages


def _string(text: str) -> bytes:
    """Encode a string as Unity reads it: its length as a little-endian int32, then ASCII."""
    return struct.pack("<i", len(text)) + text.encode("ascii")
