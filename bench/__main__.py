"""`python -m bench NAME...`, on Linux, on a machine that is otherwise idle."""

import argparse
import compileall
import sys
from pathlib import Path

from bench import (
    ceiling,
    chaos,
    commands,
    launch,
    memory,
    reproducible,
    scaling,
    unreal,
    updates,
    versus,
)
from bench.trial import ROOT

MEASURES = {
    "memory": memory.measure,
    "camera-memory": memory.with_a_camera,
    "scaling": scaling.measure,
    "ceiling": ceiling.measure,
    "unreal": unreal.measure,
    "worker": memory.of_a_worker,
    "commands": commands.measure,
    "updates": updates.measure,
    "updates-growth": updates.growth,
    "reproducible": reproducible.measure,
}


def main() -> int:
    parser = argparse.ArgumentParser("python -m bench", description=__doc__)
    parser.add_argument(
        "names", nargs="+", choices=[*versus.CONTESTS, "chaos", "launch", *MEASURES]
    )
    parser.add_argument("--runs", type=int, default=3, help="of each trainer, with seeds from 1")
    parser.add_argument("--alone", action="store_true", help="leave out the peers")
    parser.add_argument("--faults", type=int, default=100, help="in the chaos run")
    parser.add_argument("--seed", type=int, default=1, help="of the chaos run")
    parser.add_argument("--against", type=Path, help="another checkout, for launch")
    options = parser.parse_args()
    for package in ("actors", "cluster", "playfleet"):  # as pip does for users, and for the peers
        compileall.compile_dir(ROOT / package, quiet=1)
    passed = True
    for name in options.names:
        if name == "chaos":
            passed = chaos.torment(options.faults, options.seed)
        elif name == "launch":
            launch.measure(options.runs, options.against)
        elif name in MEASURES:
            MEASURES[name]()
        else:
            versus.compare(name, options.runs, options.alone)
    return int(not passed)


if __name__ == "__main__":
    sys.exit(main())
