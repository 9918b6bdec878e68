"""The arguments of the commands that rank runs."""

from argparse import ArgumentParser

from playfleet.settings.flags import FLAGS, GROUPS
from playfleet_cluster.cli.arguments.common import (
    add_config,
    add_flag,
    add_groups,
    add_ranking,
    add_results_dir,
    count,
)


def compare(command: ArgumentParser) -> None:
    """Declare the arguments of `playfleet compare`."""
    add = command.add_argument
    help_text = "a run's folder, id or URI, also of mlagents-learn, or a folder of runs"
    add("runs", metavar="RUN", nargs="*", help=help_text)
    help_text = "a name, then the runs that are its seeds (default: those with equal settings)"
    add("--group", metavar="WORD", nargs="+", action="append", default=[], help=help_text)
    help_text = "compare at this step (default: the last that all runs have reached)"
    add("--steps", metavar="N", type=count, help=help_text)
    help_text = "where to write the page (default: comparison.html)"
    add("--report", metavar="FILE", default="comparison.html", help=help_text)
    add_ranking(command)
    add_results_dir(command)


def sweep(command: ArgumentParser) -> None:
    """Declare the arguments of `playfleet sweep`."""
    command.usage = "%(prog)s [CONFIG] --env PATH [--grid KEY=A,B]... [--range ...]... [flags]"
    add_config(command)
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
    add_ranking(command)
    help_text = "train on the cluster that this machine is a node of: auto or HOST:6379"
    add_flag(command, FLAGS["--address"]._replace(help=help_text))
    add_groups(command, *GROUPS, omit=["--address", "--inference"])
