"""Trains on the cluster whose head runs this script. It takes `playfleet train`'s arguments.

    ray submit cluster.yaml configs/ray/launch.py -- CONFIG --env BUILD --num-envs 20

Ray copies only this file, and runs it in the head's home: CONFIG and BUILD are paths there. A
shell on the head reads the arguments again, so quote twice any that has a space, `$` or `{`.
Ray exits with 1 after any failure. The last line that is printed has the real exit code.
"""

import os
import sys

# Python puts this file's folder first, where a user's random.py would replace the real module.
if sys.path[0] == os.path.dirname(os.path.realpath(__file__)):  # noqa: PTH120  (no pathlib yet)
    sys.path.append(sys.path.pop(0))

try:
    from playfleet_cluster.cli import main
    from playfleet_cluster.reporting.exit_status import print_outcome
except ImportError as error:
    sys.exit(
        f"playfleet: {sys.executable} on the head cannot import it ({error}). Install it in the "
        "cluster file's setup_commands, and run `ray up` again.\nplayfleet: FAILED (exit code 1)"
    )

code = main(["train", "--address=auto", *sys.argv[1:]])
print_outcome(code)
sys.exit(code)
