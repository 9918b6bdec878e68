"""The arguments of the commands that measure and export policies."""

from argparse import ArgumentParser, ArgumentTypeError
from contextlib import suppress
from pathlib import Path

from playfleet.settings.flags import FLAGS, Flag
from playfleet_cluster.cli.arguments.common import (
    add_flag,
    add_groups,
    add_results_dir,
    add_run,
    count,
    number,
)

_POLICY = (
    "a run or a behavior's folder, also with @best, @STEP or @all; a .pt or .onnx file; random; "
    "or a script, as file.py:Class"
)


def eval(command: ArgumentParser) -> None:
    """Declare the arguments of `playfleet eval`."""
    command.usage = "%(prog)s POLICY... [--env PATH]... (--episodes N | --steps N) [flags]"
    add, limit = command.add_argument, command.add_mutually_exclusive_group(required=True)
    add("policies", metavar="POLICY", nargs="+", help=_POLICY)
    help_text = "a built game; repeat it for several (default: the game that the run trained on)"
    add("--env", metavar="PATH", action="append", help=help_text)
    for unit in ("episodes", "steps"):
        help_text = f"exactly this many {unit} of each behavior, for each policy and game"
        limit.add_argument(f"--{unit}", metavar="N", type=count, help=help_text)
    add("--out", metavar="FILE", help="write the results: .json, .csv or .parquet")
    add("--episodes-out", metavar="FILE", help="write one row per episode, in the same formats")
    add("--min-return", metavar="X", type=number, help="exit with 3 if a score is below this")
    for flag, side in (("--at-least", "below"), ("--at-most", "above")):
        help_text = f"exit with 3 if a statistic, such as is_success, is {side} X; repeatable"
        add(flag, metavar="STATISTIC=X", type=bound, action="append", default=[], help=help_text)
    add_results_dir(command)
    _add_playing(command, "the same for every policy")


def match(command: ArgumentParser) -> None:
    """Declare the arguments of `playfleet match`."""
    command.usage = "%(prog)s POLICY POLICY... --episodes N [--env PATH] [flags]"
    add = command.add_argument
    add("policies", metavar="POLICY", nargs="+", help=_POLICY)
    add("--env", metavar="PATH", help="a game with teams (default: that of the first run named)")
    help_text = "exactly this many games for each pair, half of them on each side"
    add("--episodes", metavar="N", type=count, required=True, help=help_text)
    add("--out", metavar="FILE", help="write the results: .json, .csv or .parquet")
    add("--episodes-out", metavar="FILE", help="write one row per game, in the same formats")
    add("--report", metavar="FILE.html", help="draw the results in a page")
    add("--force", action="store_true", help="replace a page that no match has written")
    help_text = "exit with 3 if the first policy wins less than this share against any other"
    add("--min-win-rate", metavar="X", type=share, help=help_text)
    add_results_dir(command)
    _add_playing(command, "the same for both sides")


def _add_playing(command: ArgumentParser, seeds: str) -> None:
    """Add the flags that say how policies are played."""
    for name, help_text in (
        ("--deterministic", "take the best action (default: as the engine plays the model)"),
        ("--seed", f"seeds the games and the actions, {seeds} (default: 500000)"),
        ("--address", "evaluate on a cluster: auto, HOST:6379 or http://HOST:8265"),
    ):
        add_flag(command, FLAGS[name]._replace(help=help_text))
    add_flag(command, Flag("--sampled", None, "", "sample each action from the policy"))
    add_groups(command, "the games", "failures", omit=["--env"])


def share(text: str) -> float:
    """Parse a share from 0 to 1."""
    if not 0 <= number(text) <= 1:
        raise ArgumentTypeError(f"'{text}' is no share from 0 to 1. Write 60 percent as 0.6")
    return number(text)


def bound(text: str) -> tuple[str, float]:
    """Parse `STATISTIC=X`."""
    name, _, value = text.rpartition("=")
    with suppress(ValueError):
        if name.strip():
            return name.strip(), number(value)
    raise ArgumentTypeError(f"'{text}' is no bound. Write it like is_success=0.9.")


def export(command: ArgumentParser) -> None:
    """Declare the arguments of `playfleet export`."""
    add_run(command, "a run's folder or id, also with @best, @STEP or @all, or a checkpoint file")
    command.add_argument("--behavior", metavar="NAME", help="export only this behavior")
    command.add_argument(
        "--out", metavar="PATH", type=Path, help="the model's file, or the tiers' folder"
    )
    help_text = (
        "write it for this ML-Agents package, such as 2.0.1, or for a Godot plugin that is "
        "before-2024-04 or since-2024-04 (default: the one that the game announced)"
    )
    command.add_argument("--plugin", metavar="VERSION", help=help_text)
    help_text = "replace a file that was not exported from this run"
    command.add_argument("--force", action="store_true", help=help_text)
    add = command.add_argument_group("difficulty tiers").add_argument
    help_text = "measure the run's history, and write this many models of evenly spread strength"
    add("--tiers", metavar="N", type=count, help=help_text)
    help_text = "how to measure (default: matches after self-play, and otherwise the score)"
    add("--by", choices=("score", "matches"), help=help_text)
    help_text = "for each policy or pair; the chosen ones then play twice as many (default: 100)"
    add("--episodes", metavar="N", type=count, help=help_text)
    add("--env", metavar="PATH", help="the game to measure on (default: the run's)")
    _add_playing(command, "to measure tiers")
