"""The `playfleet` command. Ray, torch and the schema are imported by the commands that use them."""

import sys
import traceback
from collections.abc import Sequence

from cluster.cli import dispatch
from cluster.cli.output import forgiving_output
from cluster.cli.parser import parse
from playfleet.core.errors import PlayfleetError

INTERRUPTED = 130


def main(arguments: Sequence[str] | None = None) -> int:
    """Run one command, and return its exit code."""
    with forgiving_output():
        options = None
        try:
            options = parse(sys.argv[1:] if arguments is None else arguments)
            return dispatch.run(options)
        except KeyboardInterrupt:
            print("playfleet: interrupted.", file=sys.stderr)
            return INTERRUPTED
        except Exception as error:
            debug = options is not None and options.debug
            if debug:
                traceback.print_exc()
            if isinstance(error, PlayfleetError):
                print(f"playfleet: {error}", file=sys.stderr)
                return error.exit_code
            cure = "" if debug else "\nRepeat the command with --debug for the traceback."
            print(f"playfleet: unexpected {type(error).__name__}: {error}{cure}", file=sys.stderr)
            return 1
