"""Lets an editor that spawns its trainer, as Unreal 5.5 must, train with a running playfleet.

Give this folder as Custom Trainer Module Path and `playfleet_trainer` as Trainer File Name. It
runs in Unreal's Python, tells playfleet where the game's shared memory is, and then only waits.
"""

import json
import os
import sys
import time
from pathlib import Path

CACHE = Path(os.environ.get("PLAYFLEET_CACHE") or Path.home() / ".cache" / "playfleet")
HANDOVER = CACHE / "unreal" / "48491" / "handover.json"


def hand_over(arguments: list[str]) -> None:
    """Tell playfleet where the game's shared memory is, and wait until it is done with it."""
    if "SharedMemory" not in arguments or not HANDOVER.parent.is_dir():
        sys.exit("Use a shared memory node, and first run: playfleet train CONFIG --transport shm")
    rest = arguments[arguments.index("SharedMemory") + 1 :]
    if "-g" in rest:  # 5.6 and later: TASK_DIR -g GUID
        controls, configs = rest[rest.index("-g") + 1], Path(rest[0], "Configs")
    else:  # 5.5: GUID NPROC CONFIG_FILE
        controls, configs = rest[0], Path(rest[2])
    draft = HANDOVER.with_suffix(".draft")
    draft.write_text(json.dumps({"controls": controls, "configs": str(configs.absolute())}))
    draft.replace(HANDOVER)
    while HANDOVER.exists():  # the engine gives up as soon as this process has exited
        time.sleep(0.1)


# On import, since Unreal's script would go on to open the shared memory itself.
hand_over(sys.argv)
sys.exit(0)
