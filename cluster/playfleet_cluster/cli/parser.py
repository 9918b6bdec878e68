"""Declares the commands and their arguments, and parses a command line."""

import argparse
import math
from collections.abc import Sequence
from decimal import Decimal
from difflib import get_close_matches
from pathlib import Path
from typing import Any, NoReturn

from playfleet import __version__
from playfleet.core.errors import UsageError
from playfleet.settings.flags import DEPRECATED, FLAGS, GROUPS, Flag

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


class _CollectFlag(argparse.Action):
    """Appends `(flag, value)` to `options.given`, in order, so that a later flag wins."""

    def __call__(self, _parser: Any, options: Any, value: Any, _spelling: Any = None) -> None:
        value = True if self.nargs == 0 else value
        options.given = [*options.given, (self.option_strings[0], value)]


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
    if command in ("train", "eval", "sweep", "check", "doctor"):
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


def _add_flag(group: Any, flag: Flag) -> None:
    nargs = None if flag.value else 0
    group.add_argument(
        flag.name, action=_CollectFlag, nargs=nargs, metavar=flag.value, help=flag.help
    )


def _add_env_args(command: Parser) -> None:
    help_text = "the rest of the line goes to the game"
    command.add_argument("--env-args", nargs=argparse.REMAINDER, help=help_text)


def _add_groups(command: Parser, *titles: str, omit: Sequence[str] = ()) -> None:
    for title in titles:
        group = command.add_argument_group(title)
        for flag in GROUPS[title]:
            if flag.name not in omit:
                _add_flag(group, flag)
    _add_flag(command, Flag("--set", "KEY=VALUE", "", "set any key, by its dotted path"))
    _add_env_args(command)


def _add_run(command: Parser, help_text: str = "a run's folder, or its id") -> None:
    command.add_argument("run", metavar="RUN", help=help_text)
    _add_results_dir(command)


def _add_results_dir(command: Parser) -> None:
    flag = FLAGS["--results-dir"]
    command.add_argument(flag.name, metavar=flag.value, default="results", help=flag.help)


def _add_config(command: Parser) -> None:
    help_text = "a trainer config; without one, a new run gets the settings of configs/ppo.yaml"
    command.add_argument("config", metavar="CONFIG", nargs="?", type=Path, help=help_text)


def _train(command: Parser) -> None:
    command.usage = "%(prog)s [CONFIG] [flags] [--env-args ...]"
    _add_config(command)
    _add_groups(command, *GROUPS)
    for name in DEPRECATED:
        _add_flag(command, Flag(name, None, "", argparse.SUPPRESS))


def _check(command: Parser) -> None:
    _train(command)
    command.add_argument("--json", action="store_true", help="print JSON, not YAML")


def _eval(command: Parser) -> None:
    command.usage = "%(prog)s RUN_OR_MODEL... [--env PATH]... (--episodes N | --steps N) [flags]"
    add, limit = command.add_argument, command.add_mutually_exclusive_group(required=True)
    help_text = "a run's folder, id or URI, RUN@best, a behavior's folder, or a .pt or .onnx file"
    add("policies", metavar="RUN_OR_MODEL", nargs="+", help=help_text)
    help_text = "a built game; repeat it for several (default: the game that the run trained on)"
    add("--env", metavar="PATH", action="append", help=help_text)
    for unit in ("episodes", "steps"):
        help_text = f"exactly this many {unit} of each behavior, for each policy and game"
        limit.add_argument(f"--{unit}", metavar="N", type=count, help=help_text)
    add("--out", metavar="FILE", help="write the results: .json, .csv or .parquet")
    add("--episodes-out", metavar="FILE", help="write one row per episode, in the same formats")
    add("--min-return", metavar="X", type=number, help="exit with 3 if a score is below this")
    _add_results_dir(command)
    for name, help_text in (
        ("--deterministic", "take the best action (default: as the engine plays the model)"),
        ("--seed", "seeds the games and the actions, the same for every policy (default: 500000)"),
        ("--address", "evaluate on a cluster: auto, HOST:6379 or http://HOST:8265"),
    ):
        _add_flag(command, FLAGS[name]._replace(help=help_text))
    _add_flag(command, Flag("--sampled", None, "", "sample each action from the policy"))
    _add_groups(command, "the games", "failures", omit=["--env"])


def _compare(command: Parser) -> None:
    add = command.add_argument
    help_text = "a run's folder, id or URI, also of mlagents-learn, or a folder of runs"
    add("runs", metavar="RUN", nargs="*", help=help_text)
    help_text = "a name, then the runs that are its seeds (default: those with equal settings)"
    add("--group", metavar="WORD", nargs="+", action="append", default=[], help=help_text)
    help_text = "compare at this step (default: the last that all runs have reached)"
    add("--steps", metavar="N", type=count, help=help_text)
    help_text = "where to write the page (default: comparison.html)"
    add("--report", metavar="FILE", default="comparison.html", help=help_text)
    _add_ranking(command)
    _add_results_dir(command)


def _sweep(command: Parser) -> None:
    command.usage = "%(prog)s [CONFIG] --env PATH [--grid KEY=A,B]... [--range ...]... [flags]"
    _add_config(command)
    add = command.add_argument_group("the sweep").add_argument
    help_text = "try each value; KEY is a dotted path, or a behavior's key such as learning_rate"
    add("--grid", metavar="KEY=A,B", action="append", default=[], help=help_text)
    help_text = "draw random values: integers if both ends are, and log-uniform with :log"
    add("--range", metavar="KEY=LOW:HIGH", action="append", default=[], help=help_text)
    help_text = "draws from the ranges, for each point of the grid (default: 8)"
    add("--samples", metavar="N", type=count, default=8, help=help_text)
    help_text = "runs of each combination, with seeds --num-envs apart from --seed on (default: 3)"
    add("--seeds", metavar="N", type=count, default=3, help=help_text)
    help_text = "trials to run at once (default: as many as there are CPUs for)"
    add("--parallel", metavar="N", type=count, help=help_text)
    help_text = "stop combinations that score poorly at a quarter or at half of the steps"
    add("--early-stopping", action="store_true", help=help_text)
    _add_ranking(command)
    help_text = "train on the cluster that this machine is a node of: auto or HOST:6379"
    _add_flag(command, FLAGS["--address"]._replace(help=help_text))
    _add_groups(command, *GROUPS, omit=["--address", "--inference"])


def _add_ranking(command: Parser) -> None:
    help_text = "rank by this TensorBoard scalar, such as Policy/Entropy (default: the score)"
    command.add_argument("--metric", metavar="TAG", help=help_text)
    command.add_argument("--out", metavar="FILE", help="write the table: .json, .csv or .parquet")


def _demo(command: Parser) -> None:
    _add_results_dir(command)
    command.add_argument("--num-envs", metavar="N", default="2", help="games to run (default: 2)")
    command.add_argument("--max-steps", metavar="N", help="the step limit")


def _status(command: Parser) -> None:
    _add_run(command)
    command.add_argument("--json", action="store_true", help="print JSON")


def _stop(command: Parser) -> None:
    _add_run(command)
    help_text = "how long to wait for it to save (default: 600)"
    command.add_argument(
        "--timeout", metavar="SECONDS", type=seconds, default=600.0, help=help_text
    )


def _export(command: Parser) -> None:
    _add_run(command, "a run's folder or id, with @best for its best policy, or a checkpoint file")
    command.add_argument("--behavior", metavar="NAME", help="export only this behavior")
    command.add_argument("--out", metavar="PATH", type=Path, help="where to write the model")
    help_text = (
        "write it for this ML-Agents package, such as 2.0.1, or for a Godot plugin that is "
        "before-2024-04 or since-2024-04 (default: the one that the game announced)"
    )
    command.add_argument("--plugin", metavar="VERSION", help=help_text)
    help_text = "replace a file that was not exported from this run"
    command.add_argument("--force", action="store_true", help=help_text)


def _doctor(command: Parser) -> None:
    _add_flag(command, FLAGS["--env"]._replace(help="start this game, and describe it"))
    for name in ("--engine", "--no-graphics", "--torch-device", "--timeout-wait", "--base-port"):
        _add_flag(command, FLAGS[name])
    command.add_argument("--editor", action="store_true", help="wait for Play, and describe it")
    _add_env_args(command)


def _replay(command: Parser) -> None:
    command.add_argument("incident", metavar="INCIDENT", type=Path, help="an incident's folder")
    game = command.add_mutually_exclusive_group()
    game.add_argument("--env", metavar="PATH", help="another build than the recorded one")
    game.add_argument("--editor", action="store_true", help="replay into the Editor")


def seconds(text: str) -> float:
    """Parse a duration from 0 up. Argparse shows this name: `invalid seconds value`."""
    if not 0 <= float(text) < float("inf"):
        raise ValueError(text)
    return float(text)


def number(text: str) -> float:
    """Parse a finite number."""
    if not math.isfinite(float(text)):
        raise ValueError(text)
    return float(text)


def count(text: str) -> int:
    """Parse a whole number, which may be written like 1e6."""
    if not number(text).is_integer():
        raise ValueError(text)
    return int(Decimal(text))


_COMMANDS = {
    "train": (_train, "train a game's behaviors"),
    "eval": (_eval, "measure policies on games, without learning"),
    "compare": (_compare, "rank runs at equal steps, and write a report"),
    "sweep": (_sweep, "train many settings and seeds, and rank them"),
    "check": (_check, "print the resolved settings, and start nothing"),
    "demo": (_demo, "train a small built-in game"),
    "status": (_status, "show a live or finished run"),
    "stop": (_stop, "end a run cleanly, after a checkpoint"),
    "export": (_export, "write a run's models again"),
    "doctor": (_doctor, "check this machine, and a game if one is given"),
    "replay": (_replay, "repeat the exchanges that led to an incident"),
}
