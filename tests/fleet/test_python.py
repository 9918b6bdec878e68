"""The Python API, and an engine from another package."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
import pytest

import playfleet
from playfleet.settings.schema import RunSettings
from playfleet_cluster import api
from tests.fleet.harness import SMALL

EXAMPLES = Path(__file__).parents[2] / "examples"


def test_an_installed_engine_is_learned_from_a_thread(tmp_path, monkeypatch):
    install = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--no-index"]
    places = ["--no-build-isolation", "--target", tmp_path / "site", EXAMPLES / "engine_package"]
    subprocess.run([*install, *places], check=True)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "site"), prepend=os.pathsep)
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


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"resume": 1}, "--resume is a switch"),
        ({"seed": True}, "--seed needs a value"),
        ({"load": True, "force": True}, "--resume and --force exclude each other"),
        ({"max_steps": 0}, "--max-steps: default_settings.max_steps"),
        ({"inference": True}, "Use playfleet.evaluate"),
    ],
)
def test_keywords_are_checked_like_flags(keywords, message):
    with pytest.raises(playfleet.UsageError, match=message):
        api.train_here(**keywords)


def test_a_wrong_keyword_or_an_object_for_a_game_names_the_cure():
    with pytest.raises(playfleet.UsageError, match=r"'num_envs'.*go in settings"):
        playfleet.evaluate("run", episodes=1, num_envs=2)
    with pytest.raises(playfleet.UsageError, match="name an environment as text"):
        playfleet.train(env=lambda: None)


def test_the_summary_is_looked_for_where_a_ray_job_leaves_it(monkeypatch):
    def home(results, **fleet):
        names = {"results_dir": results, "run_id": "a"}
        given = {"checkpoint_settings": names, "fleet_settings": fleet}
        return api._summary_location(RunSettings.model_validate(given))

    assert home("/on/the/head", address="http://127.0.0.1:1") == Path("results/a")
    monkeypatch.setattr("playfleet_cluster.runtime.ray_job.inside_a_job", lambda: True)
    assert home("results", address="auto") == Path.home() / "results/a"


def test_the_work_ends_with_a_caller_that_is_killed(tmp_path):
    (tmp_path / "work.py").write_text(
        "import time\ndef wait():\n    print(flush=True)\n    for _ in range(600): time.sleep(0.1)"
    )
    script = (
        "import work; import playfleet_cluster.subprocess_call as c; c.in_subprocess(work.wait)()"
    )
    (scratch := tmp_path / "tmp").mkdir()
    places = {"cwd": tmp_path, "env": os.environ | {"TMPDIR": str(scratch)}}
    with subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE, **places) as run:
        run.stdout.readline()
        run.kill()
        run.communicate(timeout=20)  # the pipe closes when its last holder has ended
    assert not list(scratch.iterdir())


@pytest.mark.slow
def test_a_sweep_an_evaluation_and_a_comparison_leave_nothing_over(tmp_path, monkeypatch, capfd):
    monkeypatch.chdir(tmp_path)
    (scratch := tmp_path / "tmp").mkdir()
    monkeypatch.setenv("TMPDIR", str(scratch))
    before = psutil.Process().children(recursive=True)
    rows = playfleet.sweep(
        {"behaviors": {"Pole": SMALL | {"max_steps": 1000}}},
        grid={"beta": [0.1, 0.01]},
        seeds=1,
        settings={"env_settings.env_path": "CartPole-v1"},
    )
    assert [(row["rank"], row["steps"]) for row in rows] == [(1, 1000), (2, 1000)]
    assert "(2 of 2)" in capfd.readouterr().out
    assert [row["iqm"] for row in playfleet.compare("sweep")] == [row["iqm"] for row in rows]
    (row,) = playfleet.evaluate(f"sweep/{rows[0]['group']}/seed-0", episodes=5)
    assert row["episodes"] == 5
    assert not list(scratch.iterdir())
    assert set(psutil.Process().children(recursive=True)) <= set(before)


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


@pytest.mark.slow
def test_a_worker_leaves_pyarrow_unloaded_unless_its_environment_imports_it(fleet):
    def loads_pyarrow(*game):
        fleet.launch("train", fleet.config(10**9), "--run-id=run", "--force", *game)
        fleet.until(lambda: "Step:" in fleet.output)
        worker = psutil.Process(fleet.until(lambda: fleet.summary["engines"][0]["worker_pid"]))
        found = any("libarrow" in part.path for part in worker.memory_maps())
        fleet.process.terminate()
        fleet.wait(143)
        return found

    source = "import gymnasium, pyarrow\ndef make(): return gymnasium.make('CartPole-v1')"
    (fleet.folder / "tables.py").write_text(source)
    assert not loads_pyarrow("--env=CartPole-v1")
    assert loads_pyarrow("--env=tables.py:make", "--set=fleet_settings.in_process=true")
