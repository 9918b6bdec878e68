"""The `playfleet` command, with further arguments on its standard input, as a JSON list.

Other users of the machine can read a command line, and these arguments may hold credentials.
"""

import json
import sys

from playfleet_cluster.cli import main

if __name__ == "__main__":
    sys.exit(main([*sys.argv[1:], *json.load(sys.stdin)]))
