"""The arguments of the commands that act on one run."""

from argparse import ArgumentParser
from pathlib import Path

from playfleet_cluster.cli.arguments.common import add_run, seconds


def status(command: ArgumentParser) -> None:
    """Declare the arguments of `playfleet status`."""
    add_run(command)
    command.add_argument("--json", action="store_true", help="print JSON")


def stop(command: ArgumentParser) -> None:
    """Declare the arguments of `playfleet stop`."""
    add_run(command)
    help_text = "how long to wait for it to save (default: 600)"
    command.add_argument(
        "--timeout", metavar="SECONDS", type=seconds, default=600.0, help=help_text
    )


def replay(command: ArgumentParser) -> None:
    """Declare the arguments of `playfleet replay`."""
    command.add_argument("incident", metavar="INCIDENT", type=Path, help="an incident's folder")
    game = command.add_mutually_exclusive_group()
    game.add_argument("--env", metavar="PATH", help="another build than the recorded one")
    game.add_argument("--editor", action="store_true", help="replay into the Editor")
