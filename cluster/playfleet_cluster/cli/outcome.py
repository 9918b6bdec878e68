"""A last line that says how training ended, since Ray turns every failure's exit code into 1."""

import re
from collections.abc import Sequence

from playfleet_cluster.cli import main
from playfleet_cluster.cli.output import forgiving_output

_WORDS = {0: "FINISHED", 2: "REFUSED", 129: "STOPPED", 130: "STOPPED", 143: "STOPPED"}
OUTCOME = re.compile(r"^playfleet: [A-Z]+ \(exit code (\d+)\)$", re.MULTILINE)


def train_on_this_cluster(arguments: Sequence[str]) -> int:
    code = main(["train", "--address=auto", *arguments])
    with forgiving_output():  # after SIGHUP, the terminal has gone
        print(outcome(code), flush=True)
    return code


def outcome(code: int) -> str:
    return f"playfleet: {_WORDS.get(code, 'FAILED')} (exit code {code})"
