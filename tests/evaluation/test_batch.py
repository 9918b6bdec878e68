"""What becomes of the other tasks when one of them, or a file, fails. Nothing is played."""

import json
from pathlib import Path

import pytest

from playfleet.core.errors import PlayfleetError
from playfleet_cluster import evaluate
from playfleet_cluster.cli import main
from playfleet_cluster.evaluation.results import empty_result
from playfleet_cluster.jobs import evaluate as jobs
from playfleet_cluster.termination import RunResult
from tests.shared import shared


@pytest.fixture
def model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return str(shared("corpus/unity-models/3DBall.onnx"))


def played(task):
    return empty_result(task, RunResult("finished", 0))


def line(model, *flags):
    return ["eval", model, "--env=CartPole-v1", "--env=Acrobot-v1", "--episodes=1", *flags]


def test_python_may_name_one_policy_and_one_game_and_sees_the_messages(model, monkeypatch, capsys):
    def play(tasks):
        evaluate.log.info("%r episodes", tasks[0].episodes)
        yield from map(played, tasks)

    monkeypatch.setattr(evaluate, "run_tasks", play)
    (row,) = evaluate.evaluate(Path(model), "CartPole-v1", episodes=1e2)
    assert (row["policy"], row["env"]) == (model, "CartPole-v1")
    assert "100 episodes" in capsys.readouterr().out


@pytest.mark.parametrize("mended", [True, False])
def test_a_file_that_cannot_be_written_costs_no_result(model, monkeypatch, capsys, mended):
    def play(tasks):
        Path("out").touch()  # where the folder should be
        yield played(tasks[0])
        if mended:
            Path("out").unlink()
        yield played(tasks[1])

    monkeypatch.setattr(evaluate, "run_tasks", play)
    assert main(line(model, "--out=out/rows.json")) == (0 if mended else 1)
    assert "Acrobot-v1" in capsys.readouterr().out
    assert not mended or len(json.loads(Path("out/rows.json").read_bytes())) == 2


def test_a_job_that_cannot_be_sent_fails_alone(model, monkeypatch):
    def send(api, task):
        if task.env == "CartPole-v1":
            raise PlayfleetError("The upload broke.")
        return played(task)

    monkeypatch.setattr(jobs, "JobsApi", str)
    monkeypatch.setattr(jobs, "_result_from_job", send)
    assert main(line(model, "--address=http://127.0.0.1:1", "--out=rows.json")) == 1
    rows = json.loads(Path("rows.json").read_bytes())
    assert [row["error"] for row in rows] == ["The upload broke.", None]
