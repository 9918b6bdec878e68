"""`python -m cluster` is the `playfleet` command."""

import sys

from cluster.cli import main

if __name__ == "__main__":
    sys.exit(main())
