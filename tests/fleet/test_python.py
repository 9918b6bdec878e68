"""The Python API, and an engine from another package."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import playfleet
from tests.fleet.harness import SMALL

EXAMPLES = Path(__file__).parents[2] / "examples"


def test_an_installed_engine_is_learned_from_a_thread(tmp_path, monkeypatch):
    install = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--no-index"]
    places = ["--no-build-isolation", "--target", tmp_path / "site", EXAMPLES / "engine_package"]
    subprocess.run([*install, *places], check=True)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "site"))
    monkeypatch.chdir(tmp_path)
    with ThreadPoolExecutor() as pool:
        summary = pool.submit(
            playfleet.train,
            {"behaviors": {"Parity é": SMALL}},
            settings={"behaviors.*.hyperparameters.learning_rate": 3e-2},
            **{"engine": "guess", "env": 16, "max_steps": 15_001, "run_id": "a b", "force": False},
        ).result()
    assert summary["behaviors"]["Parity é"]["steps"] == 15_001
    assert summary["behaviors"]["Parity é"]["mean_return"] > 0.9
    assert (tmp_path / "results" / "a b" / "Parity é.onnx").exists()

    run = playfleet.load_run("a b")
    assert run.summary == summary
    assert len(run.episodes) == summary["behaviors"]["Parity é"]["episodes"]
    assert "Losses/Value Loss" in run.metrics["tag"].to_pylist()
    with pytest.raises(playfleet.UsageError, match="Did you mean 'a b'"):
        playfleet.load_run("a c")


def test_a_mistake_is_a_usage_error(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(playfleet.UsageError, match="did you mean --num-envs"):
        playfleet.train(env="CartPole-v1", nun_envs=2)
    assert not list(tmp_path.iterdir())


@pytest.mark.slow
def test_the_shortest_example_learns_cartpole(fleet):
    fleet.follow([sys.executable, EXAMPLES / "gym" / "train.py"])
    assert float(fleet.wait().rpartition("Mean return:")[2]) >= 475


@pytest.mark.slow
def test_a_segfault_in_an_environment_is_survived(fleet):
    factory = f"{Path(__file__).parents[1] / 'gym' / 'games.py'}:Faulty"
    flags = ["--run-id=run", "--max-lifetime-restarts=-1", "--restarts-rate-limit-n=-1"]
    game = ["--env", factory, "--env-args", "fault=segfault", "after=200"]
    fleet.launch("train", fleet.config(4001), *flags, *game)
    fleet.wait()
    assert fleet.steps() == 4001
    assert fleet.incidents == ["engine_crash"] * 2
