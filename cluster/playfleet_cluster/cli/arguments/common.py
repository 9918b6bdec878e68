"""Arguments and value types that several commands share."""

import argparse
import math
from argparse import ArgumentParser
from collections.abc import Sequence
from decimal import Decimal
from pathlib import Path
from typing import Any

from playfleet.settings.flags import FLAGS, GROUPS, Flag


class _CollectFlag(argparse.Action):
    """Appends `(flag, value)` to `options.given`, in order, so that a later flag wins."""

    def __call__(self, _parser: Any, options: Any, value: Any, _spelling: Any = None) -> None:
        value = True if self.nargs == 0 else value
        options.given = [*options.given, (self.option_strings[0], value)]


def add_flag(group: Any, flag: Flag) -> None:
    """Add a flag that stands for a config key."""
    nargs = None if flag.value else 0
    group.add_argument(
        flag.name, action=_CollectFlag, nargs=nargs, metavar=flag.value, help=flag.help
    )


def add_env_args(command: ArgumentParser) -> None:
    """Add `--env-args`."""
    help_text = "the rest of the line goes to the game"
    command.add_argument("--env-args", nargs=argparse.REMAINDER, help=help_text)


def add_groups(command: ArgumentParser, *titles: str, omit: Sequence[str] = ()) -> None:
    """Add these groups of flags, with `--set` and `--env-args`."""
    for title in titles:
        group = command.add_argument_group(title)
        for flag in GROUPS[title]:
            if flag.name not in omit:
                add_flag(group, flag)
    add_flag(command, Flag("--set", "KEY=VALUE", "", "set any key, by its dotted path"))
    add_env_args(command)


def add_run(command: ArgumentParser, help_text: str = "a run's folder, or its id") -> None:
    """Add the argument that names one run."""
    command.add_argument("run", metavar="RUN", help=help_text)
    add_results_dir(command)


def add_results_dir(command: ArgumentParser) -> None:
    """Add `--results-dir`."""
    flag = FLAGS["--results-dir"]
    command.add_argument(flag.name, metavar=flag.value, default="results", help=flag.help)


def add_config(command: ArgumentParser) -> None:
    """Add the optional config file."""
    help_text = "a trainer config; without one, a new run gets the settings of configs/ppo.yaml"
    command.add_argument("config", metavar="CONFIG", nargs="?", type=Path, help=help_text)


def add_ranking(command: ArgumentParser) -> None:
    """Add the flags of a command that ranks runs."""
    help_text = "rank by this, such as is_success or Policy/Entropy (default: the score)"
    command.add_argument("--metric", metavar="STATISTIC", help=help_text)
    command.add_argument("--out", metavar="FILE", help="write the table: .json, .csv or .parquet")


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
