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
# These are raised unchanged, since each already means a restart or the end of the run.
PASSED_ON = (EngineGone, NeedsRestart, PlayfleetError)

_MAX_TEXT_LENGTH = 500  # of an exception, in an incident's sentence; the traceback has all of it


class Disconnected(Exception):
    """The game has closed its connection: it quit, crashed or was stopped."""


@dataclass(frozen=True, slots=True)
class Fault:
    """An exception as text, so that it can be sent out of the process that raised it."""

    predicate: str  # completes the sentence "Engine N ..."
    stack: str
    bad_message: bool = False

    @classmethod
    def of(cls, error: BaseException) -> "Fault":
        """Describe an exception, or unwrap the fault that a RemoteError carries."""
        if isinstance(error, RemoteError):
            return error.fault
        stack = "".join(traceback.format_exception(error))
        if isinstance(error, BadMessage):
            return cls(f"sent {error}", stack, bad_message=True)
        return cls(f"raised {describe(error)}", stack)

    def kind(self, playing: bool) -> Kind:
        """Classify the fault. `playing` is whether the game has asked for a decision yet."""
        if self.bad_message:
            return Kind.BAD_MESSAGE
        return Kind.ENGINE_CRASH if playing else Kind.ENGINE_START

    def on_closing(self) -> "Fault":
        """Reword the fault as one that happened while the game was being closed."""
        return Fault(f"failed to close: it {self.predicate}", self.stack, self.bad_message)

    def _add_stack_to(self, incident: Incident) -> Incident:
        """Append the traceback to the incident's `output.txt`, unless the game printed it."""
        output = incident.evidence.get("output.txt", b"")
        stack = self.stack.encode(errors="replace")
        incident.evidence["output.txt"] = output if stack in output else output + stack
        return incident

    def watched_incident(self, watch: "Watch") -> Incident:
        """Make the incident, with the evidence that the game's Watch has gathered."""
        return self._add_stack_to(watch.incident(self.kind(watch.playing), self.predicate))

    def incident(self, engine: int, playing: bool) -> Incident:
        """Make the incident for an engine that has no Watch to add evidence."""
        return self._add_stack_to(Incident(self.kind(playing), f"Engine {engine} {self.predicate}"))


class RemoteError(Exception):
    """Carries the Fault of an exception that was raised in another process or thread."""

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
    """Format an exception on one line. One that has no text is described by its cause."""
    text = " ".join(str(error).split())[:_MAX_TEXT_LENGTH]
    if not text and error.__cause__:
        text = describe(error.__cause__)
    return f"{type(error).__name__}: {text}" if text else type(error).__name__
