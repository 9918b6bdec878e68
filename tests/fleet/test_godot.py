"""The example game on the real Godot engine, through the real command."""

import json

import numpy as np
import pytest

from playfleet.policy.graph import open_session
from tests.engines.godot_support import faulty_game
from tests.fleet.harness import NO_BUDGET


def assert_pushes_towards_the_target(model):
    ways = np.float32([[0.6, 0], [-0.6, 0], [0, 0.6], [0, -0.6]])
    feed = {"obs": np.pad(ways, ((0, 0), (4, 0))), "state_ins": np.ones(4, np.float32)}
    (pushes,) = open_session(model.read_bytes()).run(["output"], feed)
    assert ((pushes * ways).sum(axis=1) > 0.05).all(), pushes


def test_the_example_is_learned_through_a_kill_and_a_frozen_script(fleet):
    game = faulty_game(fleet.folder, "kill", "freeze")
    fleet.launch(
        *("train", game / "ppo.yaml", "--env", game, "--run-id=run", "--seed=1", *NO_BUDGET),
        *("--num-envs=1", "--max-steps=50001", "--hang-timeout=3", "--env-args", "--fail_at=700"),
    )
    fleet.wait()

    assert fleet.incidents == ["engine_crash", "engine_hang"]
    assert "SIGKILL" in fleet.summary["incidents"][0]["message"]
    assert fleet.summary["restarts"]["engine"] == 2
    assert fleet.steps("Puck") == 50_001
    assert fleet.summary["behaviors"]["Puck"]["mean_return"] > 0.9
    assert_pushes_towards_the_target(fleet.run / "Puck.onnx")


@pytest.mark.slow
def test_sac_learns_it_across_a_resume_and_the_game_is_not_driven_past_the_limit(fleet):
    game, ledgers = faulty_game(fleet.folder), fleet.folder / "ledgers"
    for steps, flags in ((4001, []), (40_003, ["--resume"])):
        fleet.launch(
            *("train", game / "sac.yaml", "--env", game, "--run-id=run", "--seed=1", *flags),
            *(f"--max-steps={steps}", "--env-args", f"--ledger={ledgers}"),
        )
        fleet.wait()
    actions = sum(json.loads(path.read_bytes())["actions"] for path in ledgers.iterdir())
    assert fleet.steps("Puck") == 40_003 <= actions <= 40_003 + 2 * 3 * 8
    assert fleet.summary["behaviors"]["Puck"]["mean_return"] > 0.9
    assert_pushes_towards_the_target(fleet.run / "Puck.onnx")
