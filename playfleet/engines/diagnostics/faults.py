"""The one mapping from an exception of a game, or of an engine's code, to an incident."""

import traceback
from dataclasses import dataclass
from typing import TYPE_CHECKING, NoReturn

from playfleet.core.engine import BadMessage, EngineGone, NeedsRestart
from playfleet.core.errors import PlayfleetError
from playfleet.core.incident import Incident, Kind

if TYPE_CHECKING:
    from playfleet.engines.watch import Watch

CAUGHT = (Exception, SystemExit)  # a game that calls sys.exit() must not end its worker
# These already say what is to happen: a restart, or the end of a run that no restart would help.
PASSED_ON = (EngineGone, NeedsRestart, PlayfleetError)

_MAX_TEXT_LENGTH = 500  # of an exception, in an incident's sentence; the traceback has all of it


class Disconnected(Exception):
    """The game has closed its connection: it quit, crashed or was stopped."""


@dataclass(frozen=True, slots=True)
class Fault:
    """An exception as text, in which form it can leave the process that raised it."""

    predicate: str  # completes the sentence "Engine N ..."
    stack: str
    bad_message: bool = False

    @classmethod
    def of(cls, error: BaseException) -> "Fault":
        if isinstance(error, RemoteError):
            return error.fault
        stack = "".join(traceback.format_exception(error))
        if isinstance(error, BadMessage):
            return cls(f"sent {error}", stack, bad_message=True)
        return cls(f"raised {describe(error)}", stack)

    def kind(self, playing: bool) -> Kind:
        """`playing` is whether the game has asked for a decision."""
        if self.bad_message:
            return Kind.BAD_MESSAGE
        return Kind.ENGINE_CRASH if playing else Kind.ENGINE_START

    def on_closing(self) -> "Fault":
        return Fault(f"failed to close: it {self.predicate}", self.stack, self.bad_message)

    def _add_stack_to(self, incident: Incident) -> Incident:
        """End the incident's `output.txt` with the traceback, unless the game has printed it."""
        output = incident.evidence.get("output.txt", b"")
        stack = self.stack.encode(errors="replace")
        incident.evidence["output.txt"] = output if stack in output else output + stack
        return incident

    def watched_incident(self, watch: "Watch") -> Incident:
        """Make the incident, with the evidence that the game's Watch has gathered."""
        return self._add_stack_to(watch.incident(self.kind(watch.playing), self.predicate))

    def incident(self, engine: int, playing: bool) -> Incident:
        """The incident of an engine that has no Watch to add more evidence."""
        return self._add_stack_to(Incident(self.kind(playing), f"Engine {engine} {self.predicate}"))


class RemoteError(Exception):
    """Stands for an exception that a game has raised in a process of its own."""

    def __init__(self, fault: Fault) -> None:
        super().__init__(fault)
        self.fault = fault


def raise_as_incident(error: BaseException, watch: "Watch") -> NoReturn:
    """Raise the EngineGone for an exception of a watched game. PASSED_ON are raised as they are."""
    if isinstance(error, PASSED_ON):
        raise error
    if isinstance(error, Disconnected):
        cause = error.__cause__
        watch.said_goodbye(str(error) or (describe(cause) if cause else ""))
    raise EngineGone(Fault.of(error).watched_incident(watch)) from None


def without_frames(error: Exception) -> Exception:
    """Return an exception that maps to the same incident, and keeps no stack frame alive."""
    if isinstance(error, (*PASSED_ON, Disconnected)):
        return error.with_traceback(None)
    return RemoteError(Fault.of(error))


def describe(error: BaseException) -> str:
    """`ValueError: its text`, on one line. An error with no text is described by its cause."""
    text = " ".join(str(error).split())[:_MAX_TEXT_LENGTH]
    if not text and error.__cause__:
        text = describe(error.__cause__)
    return f"{type(error).__name__}: {text}" if text else type(error).__name__
