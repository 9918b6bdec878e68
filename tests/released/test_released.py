import json
import shutil
from itertools import product
from pathlib import Path

import numpy as np
import pytest

import playfleet
from playfleet.policy.graph import open_session
from playfleet_cluster.cli import main
from tests.fleet.conftest import fleet  # noqa: F401
from tests.shared import standin
from tests.unreal.support import GAME

RELEASES = ("0.1.0", "0.2.0", "0.3.0")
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
    assert {(run.parent.name, run.name) for run in RUNS} == set(product(RELEASES, STEPS))
    assert playfleet.__version__ in RELEASES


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
    [pytest.param(run, marks=[pytest.mark.slow] * (run != RUNS[2])) for run in RUNS],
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
    (resume,) = fleet.summary["resumes"]
    assert resume["steps"] == {name: before["steps"]}
    assert f"behaviors.{name}.max_steps: {before['steps']} -> {limit}" in resume["changes"]
    assert fleet.steps(name) == limit
    fleet.assert_books_agree(name)


@pytest.mark.slow
@pytest.mark.parametrize("release", RELEASES)
def test_a_sweep_goes_on_in_its_own_trials(fleet, release):  # noqa: F811
    sweep = shutil.copytree(
        Path(__file__).with_name(release) / "sweep", fleet.run.with_name("sweep")
    )
    trials = sorted(sweep.glob("*/seed-*"))
    config = {
        "max_steps": 1700,
        "summary_freq": 500,
        "hyperparameters": {"batch_size": 256, "buffer_size": 1024},
        "network_settings": {"hidden_units": 8, "num_layers": 1},
    }
    (fleet.folder / "sweep.yaml").write_text(json.dumps({"behaviors": {"CartPole": config}}))
    flags = "--env=CartPole-v1 --grid=beta=0.01 --seeds=2 --seed=1 --num-envs=2 --resume"
    fleet.launch("sweep", "sweep.yaml", *flags.split())
    fleet.wait()

    assert sorted(sweep.glob("*/seed-*")) == trials
    for trial in trials:
        kept = sorted(path.name for path in trial.glob("CartPole/*.pt"))
        assert kept == ["CartPole-1500.pt", "CartPole-1700.pt"]


@pytest.mark.parametrize(
    "command", ["status", "export", "compare", "eval", "train", "report", "watch"]
)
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
