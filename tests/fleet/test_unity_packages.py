"""Whole runs against a stand-in that announces an older ML-Agents package."""

import pytest

from tests.fleet.test_evaluation import build, evaluate
from tests.shared import standin


def returns(fleet, game, *policies, expect=0):
    rows = evaluate(fleet, *policies, "--env", game, "--episodes=600", expect=expect)
    return [row["mean_return"] for row in rows]


@pytest.mark.slow
def test_every_model_of_a_2x_game_reads_its_entities(fleet):
    game = build(fleet, "old", "--game=pick", "--package=2.0.1")
    tuning = {"batch_size": 64, "buffer_size": 512, "learning_rate": 0.002}
    config = fleet.config(10_000, "Pick", hyperparameters=tuning)
    fleet.launch("train", config, "--run-id=run", "--seed=1", "--env", game)
    fleet.wait()
    fleet.command("export", "run", "--out=again.onnx")
    fleet.command("export", "run", "--out=sentis.onnx", "--plugin=3.0.0")
    models = [fleet.run / name for name in ("Pick.onnx", "Pick/best.onnx", "Pick/Pick-10000.onnx")]
    *fitting, other = returns(fleet, game, "run", *models, "again.onnx", "sentis.onnx")
    assert min(fitting) > 0.9 and other < 0.5
    assert "scrambles its BufferSensor" in fleet.output
    assert returns(fleet, build(fleet, "new", "--game=pick"), "sentis.onnx")[0] > 0.9


@pytest.mark.slow
def test_a_1x_game_gets_a_model_that_remembers(fleet):
    game = build(fleet, "old", "--game=recall", "--api-version=1.0.0")
    fleet.launch("train", standin("configs/recall.yaml"), "--run-id=run", "--seed=1", "--env", game)
    fleet.wait()
    assert min(returns(fleet, game, "run", fleet.run / "Recall.onnx")) > 0.9
    fleet.command("export", "run", "--out=new.onnx", "--plugin=3.0.0")
    assert returns(fleet, game, "new.onnx", expect=1) == [None]
    assert "ML-Agents 1.0 does not load" in fleet.output
