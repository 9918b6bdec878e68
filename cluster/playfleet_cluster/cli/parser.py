"""Lists the commands, and parses a command line."""

import argparse
from collections.abc import Sequence
from difflib import get_close_matches
from typing import NoReturn

from playfleet import __version__
from playfleet.core.errors import UsageError
from playfleet.settings.flags import DEPRECATED
from playfleet_cluster.cli.arguments import comparing, evaluating, runs, training, watching

# A prefix that is unique among the flags of mlagents-learn means that flag, whatever flags we add.
MLAGENTS_FLAGS = {
    *("--run-id", "--results-dir", "--resume", "--force", "--initialize-from", "--inference"),
    *("--seed", "--torch-device", "--deterministic", "--debug", "--help"),
    *("--env", "--env-args", "--num-envs", "--num-areas", "--base-port", "--timeout-wait"),
    *("--no-graphics", "--no-graphics-monitor", "--width", "--height", "--quality-level"),
    *("--time-scale", "--target-frame-rate", "--capture-frame-rate"),
    *("--max-lifetime-restarts", "--restarts-rate-limit-n", "--restarts-rate-limit-period-s"),
    *DEPRECATED,
}


class Parser(argparse.ArgumentParser):
    """An argument parser that raises UsageError instead of printing and exiting."""

    commands: dict[str, "Parser"]

    def error(self, message: str) -> NoReturn:
        """Raise argparse's message as a UsageError that points to `--help`."""
        raise UsageError(
            f"{message if message.endswith('?') else message + '.'} See `{self.prog} --help`."
        )

    def arguments(self) -> list[argparse.Action]:
        """Return the arguments that `--help` shows."""
        return [action for action in self._actions if action.help != argparse.SUPPRESS]


def parse(arguments: Sequence[str]) -> argparse.Namespace:
    """Parse a command line. Flags that stand for config keys are collected in `given`."""
    parser = build_parser()
    command, *rest = arguments or ["--help"]
    if command not in parser.commands:
        if command.startswith(("-h", "--h", "--v")):
            parser.parse_args([command])  # prints, and exits
        near = get_close_matches(command, parser.commands, n=1) or ["train " + command]
        parser.error(f"'{command}' is not a command; did you mean `playfleet {near[0]}`?")
    subparser, env_args = parser.commands[command], None
    if command in _TAKE_ENV_ARGS:
        rest, env_args = _split_env_args(rest)
    options, unknown = subparser.parse_known_args(rest)
    if unknown:
        known = [name for action in subparser.arguments() for name in action.option_strings]
        near = get_close_matches(unknown[0].partition("=")[0], known, n=1)
        hint = f"; did you mean {near[0]}?" if near else ""
        subparser.error(f"{command} does not take {' '.join(unknown)}{hint}")
    if env_args is not None:
        options.given = [*options.given, ("--env-args", env_args)]
    return options


def _split_env_args(arguments: list[str]) -> tuple[list[str], list[str] | None]:
    """Split off the game's arguments, and expand shortened flags as mlagents-learn would."""
    ours: list[str] = []
    for index, argument in enumerate(arguments):
        name, equals, value = argument.partition("=")
        matches = [flag for flag in MLAGENTS_FLAGS if flag.startswith(name)]
        if name.startswith("--") and len(matches) == 1:
            name = matches[0]
        if name == "--env-args":
            return ours, ([value] if equals else []) + arguments[index + 1 :]
        ours.append(name + equals + value)
    return ours, None


def build_parser() -> Parser:
    """Build the parser, with a subparser for each command."""
    parser = Parser(
        prog="playfleet",
        description="Train game agents on a fleet of engine processes.",
        epilog="A mlagents-learn line works unchanged after `playfleet train`.",
    )
    parser.add_argument("--version", action="version", version=f"playfleet {__version__}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", parser_class=Parser)
    parser.commands = {}
    for name, (add_arguments, summary) in _COMMANDS.items():
        command = commands.add_parser(name, help=summary, description=f"{summary.capitalize()}.")
        add_arguments(command)
        command.add_argument("--debug", action="store_true", help="show tracebacks")
        command.set_defaults(command=name, given=[])
        parser.commands[name] = command
    return parser


_TAKE_ENV_ARGS = ("train", "eval", "match", "export", "sweep", "check", "doctor", "watch", "report")
_COMMANDS = {
    "train": (training.train, "train a game's behaviors"),
    "eval": (evaluating.eval, "measure policies on games, without learning"),
    "match": (evaluating.match, "play policies against each other, and rate them"),
    "watch": (watching.watch, "play a policy at real speed, in a window or into a video"),
    "report": (watching.report, "write one page on how a run has learned"),
    "compare": (comparing.compare, "rank runs at equal steps, and write a report"),
    "sweep": (comparing.sweep, "train many settings and seeds, and rank them"),
    "check": (training.check, "print the resolved settings, and start nothing"),
    "demo": (training.demo, "train a small built-in game"),
    "status": (runs.status, "show a live or finished run"),
    "stop": (runs.stop, "end a run cleanly, after a checkpoint"),
    "export": (evaluating.export, "write a run's models again, or its difficulty tiers"),
    "doctor": (training.doctor, "check this machine, and a game if one is given"),
    "replay": (runs.replay, "repeat the exchanges that led to an incident"),
}
