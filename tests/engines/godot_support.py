"""The example game, with faults written into its script."""

import shutil
from pathlib import Path

import pytest

EXAMPLE = Path(__file__).parents[2] / "examples" / "godot"

# At exchange `--fail_at=N`, the file `kill` brings a SIGKILL, or else `freeze` an endless loop.
# Each file works once.
_FAULTS = """
	if _ledger["exchanges"] == int(arguments.get("fail_at", -1)):
		if Directory.new().remove("res://kill") == OK:
			OS.kill(OS.get_process_id())
		if Directory.new().remove("res://freeze") == OK:
			while true:
				pass
"""


def changed_game(folder, changes):
    """A copy of the example, with pieces of its sync.gd replaced."""
    if not shutil.which("godot3-server"):
        pytest.skip("godot3-server is not installed")
    game = shutil.copytree(EXAMPLE, folder / "the game")
    script = (game / "sync.gd").read_text()
    for old, new in changes.items():
        assert script.count(old) == 1
        script = script.replace(old, new)
    (game / "sync.gd").write_text(script)
    return game


def faulty_game(folder, *faults):
    hook = "func _count_exchange():"
    game = changed_game(folder, {hook: hook + _FAULTS})
    for fault in faults:
        (game / fault).touch()
    return game
