"""What the two transports have in common."""

from typing import Any, Protocol

from numpy.typing import NDArray

from playfleet.engines.unreal.config import SessionConfig

Experience = dict[str, NDArray[Any]]
"""One batch, as `Config.arrays` names and shapes it."""


class SessionRestarted(Exception):
    """The game has begun another session without ending the last."""


class Link(Protocol):
    """One thread converses, and its calls block.

    They raise Disconnected once the game stops or `closing` is set; also BadMessage and Renewed.
    """

    flags: list[str]  # that point a game at this link
    directions: str  # the same, for someone in the editor

    def greet(self) -> tuple[SessionConfig, list[bytes]]:
        """Wait for a session, and take its config and its four networks."""

    def receive(self) -> Experience: ...

    def ping(self) -> None:
        """Tell a game that awaits its answer to wait on."""

    def answer(self, networks: list[bytes], version: int) -> None: ...

    def complete(self, networks: list[bytes], version: int) -> None:
        """The last answer. Returns when the game has ended the session."""

    def reopened(self) -> bool:
        """Whether a game that was told "complete" now waits in vain for another session."""

    def close(self) -> None:
        """After the conversation, and after the end of a game that we launched."""
