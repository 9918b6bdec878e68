"""The arguments of the commands that train, or prepare for it."""

import argparse
from argparse import ArgumentParser

from playfleet.settings.flags import DEPRECATED, FLAGS, GROUPS, Flag
from playfleet_cluster.cli.arguments.common import (
    add_config,
    add_env_args,
    add_flag,
    add_groups,
    add_results_dir,
)


def train(command: ArgumentParser) -> None:
    """Declare the arguments of `playfleet train`."""
    command.usage = "%(prog)s [CONFIG] [flags] [--env-args ...]"
    add_config(command)
    add_groups(command, *GROUPS)
    for name in DEPRECATED:
        add_flag(command, Flag(name, None, "", argparse.SUPPRESS))


def check(command: ArgumentParser) -> None:
    """Declare the arguments of `playfleet check`."""
    train(command)
    command.add_argument("--json", action="store_true", help="print JSON, not YAML")


def demo(command: ArgumentParser) -> None:
    """Declare the arguments of `playfleet demo`."""
    add_results_dir(command)
    command.add_argument("--num-envs", metavar="N", default="2", help="games to run (default: 2)")
    command.add_argument("--max-steps", metavar="N", help="the step limit")


def doctor(command: ArgumentParser) -> None:
    """Declare the arguments of `playfleet doctor`."""
    add_flag(command, FLAGS["--env"]._replace(help="start this game, and describe it"))
    for name in ("--engine", "--no-graphics", "--torch-device", "--timeout-wait", "--base-port"):
        add_flag(command, FLAGS[name])
    command.add_argument("--editor", action="store_true", help="wait for Play, and describe it")
    add_env_args(command)
