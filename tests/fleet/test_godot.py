"""The example game on the real Godot engine, through the real command."""

import json

import numpy as np
import pytest

from playfleet.policy.graph import open_session
from tests.engines.godot_support import changed_game, faulty_game
from tests.evaluation.onnx_files import model_file
from tests.fleet.harness import NO_BUDGET
from tests.fleet.test_evaluation import evaluate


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


@pytest.mark.slow
@pytest.mark.parametrize("flags", [[], ["--reproducible"]])
def test_a_new_lesson_reaches_every_engine_by_a_planned_restart(fleet, flags):
    paid = 'float(arguments["level"]) * int(agent.done))'
    game = changed_game(
        fleet.folder, {'reply["reward"].append(agent.reward)': f'reply["reward"].append({paid}'}
    )
    lessons = [{"name": f"L{level}", "value": level} for level in (1, 2, 3)]
    for lesson, threshold in zip(lessons, (0.3, 0.6), strict=False):
        criteria = {"measure": "progress", "behavior": "Puck", "threshold": threshold}
        lesson["completion_criteria"] = criteria | {"require_reset": threshold > 0.5}
    top = {"environment_parameters": {"level": {"curriculum": lessons}}}
    fleet.launch(
        *("train", fleet.config(30_001, "Puck", top), "--env", game, "--run-id=run", "--seed=1"),
        *("--num-envs=3", "--no-graphics", "--max-lifetime-restarts=0", *flags),
    )
    assert fleet.wait().count("is restarted for the new lesson") == 6

    assert (fleet.steps("Puck"), fleet.incidents) == (30_001, [])
    assert fleet.summary["restarts"]["engine"] == 0
    for engine in range(3):
        returns = [row["return"] for row in fleet.table("episodes") if row["engine"] == engine]
        assert returns == sorted(returns)
        assert set(returns) == {1, 2, 3}


@pytest.mark.slow
def test_a_model_of_godot_rls_kind_is_evaluated(fleet):
    nodes = [("MatMul", "obs,gains", "output"), ("Identity", "state_ins", "state_outs")]
    gains = np.vstack([np.zeros((2, 2)), -0.5 * np.eye(2), 3 * np.eye(2)])  # brake, and steer
    inputs = {"obs": ["batch", 6], "state_ins": ["batch"]}
    model = model_file(fleet.folder, nodes, inputs, ["output", "state_outs"], {"gains": gains})
    flags = "--episodes=40", "--no-graphics", "--deterministic"
    (row,) = evaluate(fleet, model, "--env", faulty_game(fleet.folder), *flags)
    assert (row["episodes"], row["mean_return"]) == (40, 1)
