"""The `playfleet` command: parse the arguments, and call one function in `commands`."""

import sys
from argparse import Namespace
from collections.abc import Callable, Sequence

from playfleet_cluster.cli.commands import require_runtime
from playfleet_cluster.cli.parser import parse
from playfleet_cluster.reporting.exit_status import reporting_errors


def main(arguments: Sequence[str] | None = None) -> int:
    """Run one command, and return its exit code."""
    with reporting_errors() as status:
        options = parse(sys.argv[1:] if arguments is None else arguments)
        try:
            if options.command in ("demo", "eval", "export", "match", "sweep", "watch"):
                require_runtime()
            status.code = _import_command(options.command)(options)
        finally:
            status.debug = options.debug  # which the config may have turned on
    return status.code


def _import_command(name: str) -> Callable[[Namespace], int]:
    """Import only the command that runs, so that `--help` and `check` start quickly."""
    match name:
        case "train" | "check" | "demo":
            from playfleet_cluster.cli.commands.train import check, demo, train

            return {"train": train, "check": check, "demo": demo}[name]
        case "status" | "stop" | "replay":
            from playfleet_cluster.cli.commands.runs import replay, status, stop

            return {"status": status, "stop": stop, "replay": replay}[name]
        case "compare" | "sweep":
            from playfleet_cluster.cli.commands.compare import compare, sweep

            return {"compare": compare, "sweep": sweep}[name]
        case "eval":
            from playfleet_cluster.cli.commands.eval import eval

            return eval
        case "match":
            from playfleet_cluster.cli.commands.match import match

            return match
        case "export":
            from playfleet_cluster.cli.commands.export import export

            return export
        case "watch":
            from playfleet_cluster.cli.commands.watch import watch

            return watch
        case "report":
            from playfleet_cluster.cli.commands.report import report

            return report
        case "doctor":
            from playfleet_cluster.cli.commands.doctor import doctor

            return doctor
    raise AssertionError(f"The parser has a command '{name}' that has no function.")
