"""The arguments of the commands that show a policy or a run to people."""

from argparse import ArgumentParser

from playfleet.settings.flags import FLAGS, Flag
from playfleet_cluster.cli.arguments.common import (
    add_env_args,
    add_flag,
    add_results_dir,
    add_run,
    count,
    number,
)


def watch(command: ArgumentParser) -> None:
    """Declare the arguments of `playfleet watch`."""
    add = command.add_argument
    add("policy", metavar="POLICY", help="a run, RUN@best, RUN@STEP, RUN@all, a file, or random")
    help_text = "end after so many episodes (default: 3 for a video, and otherwise never)"
    add("--episodes", metavar="N", type=count, help=help_text)
    help_text = "end after so long (default: 120 for a video without --episodes)"
    add("--seconds", metavar="S", type=number, help=help_text)
    add("--video", metavar="FILE", help="write an .mp4 or a .gif, and open no window")
    add("--force", action="store_true", help="replace a file that this command did not write")
    add("--behavior", metavar="NAME", help="follow an agent of this behavior (default: the first)")
    help_text = "show what the agent's camera sees: the sensor of this name, or its first"
    add("--camera", metavar="NAME", nargs="?", const="", help=help_text)
    help_text = "pictures a second, for render() or a camera (default: render_fps, or 10)"
    add("--fps", metavar="X", type=number, help=help_text)
    add_results_dir(command)
    for name, help_text in (
        ("--width", "of a Unity game's window (default: 1280)"),
        ("--height", "of a Unity game's window (default: 720)"),
        ("--time-scale", "game seconds for each real second, in Unity and Godot (default: 1)"),
        ("--base-port", "the port of a game in an editor"),
    ):
        add_flag(command, FLAGS[name]._replace(help=help_text))
    _add_game(command)


def report(command: ArgumentParser) -> None:
    """Declare the arguments of `playfleet report`."""
    add_run(command, "a run's folder, id or URI")
    add = command.add_argument
    help_text = "where to write the page (default: report.html)"
    add("--out", metavar="FILE", default="report.html", help=help_text)
    add("--force", action="store_true", help="replace a file that this command did not write")
    help_text = "episodes to play and choose the clips from; 0 starts no game (default: 9)"
    add("--episodes", metavar="N", type=count, default=9, help=help_text)
    _add_game(command)


def _add_game(command: ArgumentParser) -> None:
    help_text = "another game (default: the one that the run trained on)"
    command.add_argument("--env", metavar="PATH", help=help_text)
    for name, help_text in (
        ("--engine", FLAGS["--engine"].help),
        ("--timeout-wait", FLAGS["--timeout-wait"].help),
        ("--seed", "seeds the game and the actions (default: 500000)"),
    ):
        add_flag(command, FLAGS[name]._replace(help=help_text))
    actions = command.add_mutually_exclusive_group()
    help_text = "take the best action (default: as the engine plays the model)"
    add_flag(actions, FLAGS["--deterministic"]._replace(help=help_text))
    add_flag(actions, Flag("--sampled", None, "", "sample each action from the policy"))
    add_flag(command, Flag("--set", "KEY=VALUE", "", "set any key, by its dotted path"))
    add_env_args(command)
