"""The entry point of a trial's process: one ordinary training run."""

import json
import sys
from pathlib import Path

from playfleet_cluster.reporting.exit_status import reporting_errors
from playfleet_cluster.resolve import training_settings
from playfleet_cluster.train import train


def main(config: str, mode: str) -> int:
    """Train with a config file and `--force` or `--auto-resume`, and return the exit code.

    Standard input holds a JSON list of `--set=KEY=VALUE` flags with the credentials. They are not
    arguments, because other users of the machine can read a command line.
    """
    with reporting_errors() as status:
        credentials = [("--set", flag.removeprefix("--set=")) for flag in json.load(sys.stdin)]
        settings, notes = training_settings(Path(config), [(mode, True), *credentials])
        status.debug = settings.debug
        status.code = train(settings, notes)
    return status.code
