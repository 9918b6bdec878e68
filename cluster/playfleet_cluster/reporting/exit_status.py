"""How a process reports its end: an error message, an exit code and, in a job, an outcome line."""

import os
import re
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial

from playfleet.core.errors import PlayfleetError
from playfleet_cluster.reporting import printer
from playfleet_cluster.reporting.streams import tolerate_closed_output

INTERRUPTED = 130
OUTCOME = re.compile(r"^playfleet: [A-Z]+ \(exit code (\d+)\)$", re.MULTILINE)

_OUTCOME_WORDS = {0: "FINISHED", 2: "REFUSED", 129: "STOPPED", 130: "STOPPED", 143: "STOPPED"}


@dataclass(slots=True)
class ExitStatus:
    """A command's exit code, and whether its error is to be shown with a traceback."""

    code: int = 0
    debug: bool = False


@contextmanager
def reporting_errors() -> Iterator[ExitStatus]:
    """Turn an exception in the block into one message on standard error and an exit code."""
    status = ExitStatus()
    with tolerate_closed_output():
        try:
            yield status
        except KeyboardInterrupt:
            status.code = INTERRUPTED
            _print_error("playfleet: interrupted.")
        except Exception as error:
            status.code = error.exit_code if isinstance(error, PlayfleetError) else 1
            _print_error(_describe(error, status.debug))
        if not printer.drain():  # nobody reads the output, so a normal exit would block
            os._exit(status.code)


def print_outcome(code: int) -> None:
    """Print a last line with the exit code, because Ray reports every failure as code 1."""
    with tolerate_closed_output():  # after SIGHUP, the terminal has gone
        print(f"playfleet: {_OUTCOME_WORDS.get(code, 'FAILED')} (exit code {code})", flush=True)


def _describe(error: Exception, debug: bool) -> str:
    trace = traceback.format_exc() if debug else ""
    if isinstance(error, PlayfleetError):
        return f"{trace}playfleet: {error}"
    hint = "" if debug else "\nRepeat the command with --debug for the traceback."
    return f"{trace}playfleet: unexpected {type(error).__name__}: {error}{hint}"


def _print_error(message: str) -> None:
    printer.ERR.submit(partial(print, message, file=sys.stderr, flush=True), droppable=False)
