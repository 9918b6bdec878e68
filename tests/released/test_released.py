import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import playfleet
from playfleet.policy.graph import open_session
from playfleet_cluster.cli import main
from tests.fleet.conftest import fleet  # noqa: F401
from tests.shared import standin
from tests.unreal.support import GAME

RUNS = sorted(path.parent for path in Path(__file__).parent.glob("*/*/summary.json"))
STEPS = {"ppo": 4001, "sac": 601, "poca": 1201, "unreal": 2001}
every_run = pytest.mark.parametrize("stored", RUNS, ids=lambda run: f"{run.parent.name}-{run.name}")


def game_of(stored):
    if stored.name == "poca":
        return ["--env", standin("player.x86_64"), "--env-args", "--game=duel"]
    return ["--env", GAME, "--env-args", "--ledger=ledgers"] * (stored.name == "unreal")


def answers(model):
    session, rng = open_session(model.read_bytes()), np.random.default_rng(0)
    feed = {i.name: rng.random((9, *i.shape[1:]), np.float32) for i in session.get_inputs()}
    sampled = ("continuous_actions", "discrete_actions")
    return session.run([o.name for o in session.get_outputs() if o.name not in sampled], feed)


def test_none_is_missing():
    assert {run.name for run in RUNS} == STEPS.keys()


@every_run
def test_it_is_read_and_exports_the_model_that_it_had(stored, tmp_path):
    copy = shutil.copytree(stored, tmp_path / "run")
    run = playfleet.load_run(copy)
    ((name, behavior),) = run.summary["behaviors"].items()
    assert (behavior["steps"], behavior["episodes"]) == (STEPS[stored.name], len(run.episodes))
    assert max(run.metrics["step"].to_pylist()) == behavior["steps"]
    assert main(["check", str(copy / "configuration.yaml")]) == 0

    models = [*copy.glob(f"{name}.onnx"), *copy.glob(f"{name}_*.bin")]
    assert models
    for model in models:
        model.unlink()
    assert main(["export", str(copy)]) == 0
    for model in models:
        if model.suffix == ".bin":
            assert model.read_bytes() == (stored / model.name).read_bytes()
        else:
            for now, then in zip(answers(model), answers(stored / model.name), strict=True):
                np.testing.assert_allclose(now, then, atol=1e-5)


@pytest.mark.parametrize(
    "stored",
    [pytest.param(run, marks=[pytest.mark.slow] * (run.name != "sac")) for run in RUNS],
    ids=lambda run: f"{run.parent.name}-{run.name}",
)
def test_it_is_evaluated_and_resumed(fleet, stored):  # noqa: F811
    shutil.copytree(stored, fleet.run)
    ((name, before),) = fleet.summary["behaviors"].items()
    fleet.command("eval", "run", "--episodes=5", "--out=rows.json", *game_of(stored))
    assert [row["episodes"] for row in json.loads((fleet.folder / "rows.json").read_bytes())] == [5]

    limit = before["steps"] + 500
    flags = ["--run-id=run", "--resume", f"--max-steps={limit}", *game_of(stored)]
    fleet.launch("train", stored / "configuration.yaml", *flags)
    output = fleet.wait()
    assert f"resumes at step {before['steps']}" in output
    assert "left out" not in output and "empty" not in output
    assert fleet.steps(name) == limit
    fleet.assert_books_agree(name)


@pytest.mark.parametrize("command", ["status", "export", "compare", "eval", "train"])
def test_a_run_of_a_newer_format_is_refused_and_left_alone(command, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    run = shutil.copytree(RUNS[0].with_name("ppo"), tmp_path / "results" / "ppo")
    for path in [run / "summary.json", *run.glob("checkpoints/*.json")]:
        path.write_text(json.dumps({"format_version": 99, "behaviors": "of another kind"}))
    before = {path: path.read_bytes() for path in run.rglob("[!.]*.*")}
    arguments = {
        "eval": ["ppo", "--episodes=1"],
        "train": [str(run / "configuration.yaml"), "--resume"],
    }
    assert main([command, *arguments.get(command, ["ppo"])]) == 2
    assert "Upgrade playfleet" in capsys.readouterr().err
    assert {path: path.read_bytes() for path in run.rglob("[!.]*.*")} == before
