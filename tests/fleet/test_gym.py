"""Whole runs of Gymnasium and PettingZoo games."""

import json
from pathlib import Path

import pytest
import yaml

import playfleet

pytestmark = pytest.mark.slow

GAMES = Path(__file__).parents[1] / "gym" / "games.py"


def train(fleet, config, game, *flags, expect=0):
    fleet.launch("train", config, "--run-id=run", "--seed=1", f"--env={game}", *flags)
    return fleet.wait(expect)


def test_self_play_that_cannot_work_ends_the_run_with_no_restart(fleet):
    config = fleet.config(1000, self_play={})
    assert "Remove self_play" in train(fleet, config, f"{GAMES}:Echo", expect=1)
    assert (fleet.incidents, fleet.summary["restarts"]["engine"]) == ([], 0)


def test_a_turn_based_game_is_learned_by_self_play(fleet):
    config, nim = GAMES.parents[2] / "configs" / "self_play.yaml", GAMES.with_name("turn_games.py")
    train(fleet, config, f"{nim}:Nim", "--max-steps=12000")
    policy = playfleet.load_policy(fleet.run)
    taken = [1 + policy.act([stones], [1, 1]) for stones in (2, 4, 5)]
    assert taken == [2, 1, 2]  # whoever is left with three stones, or none, has lost


def test_an_exception_in_closing_is_recorded_and_the_run_still_finishes(fleet):
    output = train(fleet, fleet.config(1000), f"{GAMES}:Sticky")
    assert "failed to close: it raised OSError: the door is stuck" in output
    assert (fleet.steps(), fleet.incidents) == (1000, ["engine_crash"])


@pytest.mark.parametrize("older", [False, True])
def test_a_run_keeps_its_image_layout_without_being_told_again(fleet, older):
    """An `older` run was stored before the layout was a setting."""
    game = f"{GAMES}:Board"
    train(fleet, fleet.config(300), game, "--set=fleet_settings.image_layouts.obs=channels_last")
    for path in [*fleet.run.glob("checkpoints/*.json"), fleet.run / "configuration.yaml"] * older:
        stored = (json.loads if path.suffix == ".json" else yaml.safe_load)(path.read_bytes())
        del stored.get("settings", stored)["fleet_settings"]["image_layouts"]
        path.write_text(json.dumps(stored) if path.suffix == ".json" else yaml.safe_dump(stored))
    fleet.command("eval", "run", "--episodes=2")
    assert "[27x24x32]" in train(fleet, fleet.config(400), game, "--resume")
    assert fleet.steps() == 400
