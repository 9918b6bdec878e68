"""`python -m playfleet_cluster` is the `playfleet` command."""

import sys

from playfleet_cluster.cli import main

if __name__ == "__main__":
    sys.exit(main())
