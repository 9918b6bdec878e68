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


def eval(command: ArgumentParser) -> None:
    """Declare the arguments of `playfleet eval`."""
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
    for flag, side in (("--at-least", "below"), ("--at-most", "above")):
        help_text = f"exit with 3 if a statistic, such as is_success, is {side} X; repeatable"
        add(flag, metavar="STATISTIC=X", type=bound, action="append", default=[], help=help_text)
    add_results_dir(command)
    for name, help_text in (
        ("--deterministic", "take the best action (default: as the engine plays the model)"),
        ("--seed", "seeds the games and the actions, the same for every policy (default: 500000)"),
        ("--address", "evaluate on a cluster: auto, HOST:6379 or http://HOST:8265"),
    ):
        add_flag(command, FLAGS[name]._replace(help=help_text))
    add_flag(command, Flag("--sampled", None, "", "sample each action from the policy"))
    add_groups(command, "the games", "failures", omit=["--env"])


def bound(text: str) -> tuple[str, float]:
    """Parse `STATISTIC=X`."""
    name, _, value = text.rpartition("=")
    with suppress(ValueError):
        if name.strip():
            return name.strip(), number(value)
    raise ArgumentTypeError(f"'{text}' is no bound. Write it like is_success=0.9.")


def export(command: ArgumentParser) -> None:
    """Declare the arguments of `playfleet export`."""
    add_run(command, "a run's folder or id, with @best for its best policy, or a checkpoint file")
    command.add_argument("--behavior", metavar="NAME", help="export only this behavior")
    command.add_argument("--out", metavar="PATH", type=Path, help="where to write the model")
    help_text = (
        "write it for this ML-Agents package, such as 2.0.1, or for a Godot plugin that is "
        "before-2024-04 or since-2024-04 (default: the one that the game announced)"
    )
    command.add_argument("--plugin", metavar="VERSION", help=help_text)
    help_text = "replace a file that was not exported from this run"
    command.add_argument("--force", action="store_true", help=help_text)
