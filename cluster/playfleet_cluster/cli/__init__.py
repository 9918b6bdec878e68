"""The `playfleet` command. Ray, torch and the schema are imported by the commands that use them."""

import os
import sys
import traceback
from collections.abc import Sequence
from functools import partial

from playfleet.core.errors import PlayfleetError
from playfleet_cluster.cli import dispatch
from playfleet_cluster.cli.output import forgiving_output
from playfleet_cluster.cli.parser import parse
from playfleet_cluster.reporting import printer

INTERRUPTED = 130


def main(arguments: Sequence[str] | None = None) -> int:
    """Run one command, and return its exit code."""
    with forgiving_output():
        code, complaint = _run(sys.argv[1:] if arguments is None else arguments)
        if complaint:
            printer.ERR.submit(
                partial(print, complaint, file=sys.stderr, flush=True), droppable=False
            )
        if not printer.drain():
            os._exit(code)
        return code


def _run(arguments: Sequence[str]) -> tuple[int, str]:
    """The exit code, and what went wrong."""
    options = None
    try:
        options = parse(arguments)
        return dispatch.run(options), ""
    except KeyboardInterrupt:
        return INTERRUPTED, "playfleet: interrupted."
    except Exception as error:
        trace = traceback.format_exc() if options and options.debug else ""
        if isinstance(error, PlayfleetError):
            return error.exit_code, f"{trace}playfleet: {error}"
        cure = "" if trace else "\nRepeat the command with --debug for the traceback."
        return 1, f"{trace}playfleet: unexpected {type(error).__name__}: {error}{cure}"
