"""Files that tests read in place. Those beside the checkout may be absent; tests then skip."""

import sys
from pathlib import Path

import pytest

WINDOWS = sys.platform == "win32"
CRASHED = "exited with code 0xC0000005" if WINDOWS else "was ended by SIGABRT"  # the stand-in
SHARED = Path(__file__).resolve().parents[2] / "shared"


def shared(relative):
    """The path of a shared file or folder; skips the calling test if there is none."""
    path = SHARED / relative
    if not path.exists():
        pytest.skip(f"../shared/{relative} is absent")
    return path


def standin(relative=""):
    """A file of the stand-in Unity player. On Windows, `player.x86_64` stands for its launcher."""
    if WINDOWS and relative == "player.x86_64":
        relative = "player.cmd"
    return Path(__file__).with_name("standin") / relative
