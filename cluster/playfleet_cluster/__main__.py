"""`python -m playfleet_cluster` is the `playfleet` command."""

import os
import sys

if __name__ == "__main__":
    # `-m` puts the current folder first, where a user's random.py would replace the real module.
    if sys.path[0] == os.getcwd():  # noqa: PTH109  (pathlib is not yet safe to import)
        sys.path.append(sys.path.pop(0))

    from playfleet_cluster.cli import main

    sys.exit(main())
