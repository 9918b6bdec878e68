"""The example game, with a way to freeze its script."""

import shutil
from pathlib import Path

import pytest

EXAMPLE = Path(__file__).parents[2] / "examples" / "godot"

# The first game to delete the file `freeze` loops for ever, and so does any at `--freeze_at=N`.
_FREEZE = """
	var due = _ledger["exchanges"] == int(arguments.get("freeze_at", -1))
	var folder = Directory.new()
	if due or (folder.file_exists("res://freeze") and folder.remove("res://freeze") == OK):
		while true:
			pass
"""


def freezable_game(folder):
    if not shutil.which("godot3-server"):
        pytest.skip("godot3-server is not installed")
    game = shutil.copytree(EXAMPLE, folder / "the game")
    script, hook = (game / "sync.gd").read_text(), "func _count_exchange():"
    assert hook in script
    (game / "sync.gd").write_text(script.replace(hook, hook + _FREEZE))
    return game
