"""Files that tests read in place. Those beside the checkout may be absent; tests then skip."""

import sys
from pathlib import Path

import pytest

SHARED = Path(__file__).resolve().parents[2] / "shared"


def shared(relative):
    """The path of a shared file or folder; skips the calling test if there is none."""
    path = SHARED / relative
    if not path.exists():
        pytest.skip(f"../shared/{relative} is absent")
    return path


def standin(relative=""):
    """A file of the stand-in Unity player, which needs a POSIX shell and POSIX signals."""
    if sys.platform == "win32":
        pytest.skip("the stand-in player does not run on Windows")
    return Path(__file__).with_name("standin") / relative
