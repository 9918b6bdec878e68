"""The interface of the two transports, socket and shared memory."""

from typing import Any, Protocol

from numpy.typing import NDArray

from playfleet.engines.unreal.config import SessionConfig

Experience = dict[str, NDArray[Any]]
"""One batch, as `Config.arrays` names and shapes it."""


class SessionRestarted(Exception):
    """The game has begun another session without ending the last."""


class Link(Protocol):
    """A transport. Its calls block, and come from one thread.

    They raise Disconnected once the game stops or `closing` is set, and also BadMessage and
    SessionRestarted.
    """

    flags: list[str]  # make a launched game use this link
    directions: str  # the same, for someone in the editor

    def greet(self) -> tuple[SessionConfig, list[bytes]]:
        """Wait for a session, and return its config and its four networks."""

    def receive(self) -> Experience:
        """Wait for the next batch."""

    def ping(self) -> None:
        """Tell a game that waits for its answer not to time out."""

    def answer(self, networks: list[bytes], version: int) -> None:
        """Send the networks with which the game plays its next batch."""

    def complete(self, networks: list[bytes], version: int) -> None:
        """Send the final networks, and wait until the game has ended the session."""

    def reopened(self) -> bool:
        """Whether the game has begun another session, which nobody will answer."""

    def close(self) -> None:
        """Release the transport. Call it after the thread and any launched game have ended."""
