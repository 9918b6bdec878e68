"""Wildcards in the names of runs, as a Windows shell hands them over."""

import json
import shutil
from pathlib import Path

import pytest

import playfleet
from playfleet.core.errors import UsageError
from playfleet.runs.references import expand
from playfleet_cluster import evaluate
from playfleet_cluster.cli import main
from tests.comparison.runs import write_run

RELEASED = Path(__file__).parents[1] / "released" / "0.1.0" / "ppo"


@pytest.fixture(autouse=True)
def results(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for seed, name in enumerate(["ppo-1", "ppo-2", "sac-1", "args=[a]"]):
        write_run(Path("results", name), {100: 1.0, 200: 2.0}, seed=seed)
    Path("results/report.html").touch()
    Path("results/ppo-notes").mkdir()
    Path("ppo.yaml").touch()


@pytest.mark.parametrize(
    ("pattern", "runs"),
    [
        (str(Path("results/*")), 4),
        ("ppo*", 2),
        ("???-1", 2),
        ("ppo-[2-9]", 1),
        ("args=[a]", 1),
        ("results/*=[a]", 1),
    ],
)
def test_compare_takes_paths_and_ids_and_passes_over_what_is_no_run(pattern, runs):
    assert [row["runs"] for row in playfleet.compare(pattern)] == [runs]


def test_groups_and_absolute_paths(tmp_path):
    groups = ["--group", "a", str(tmp_path / "results" / "ppo-*"), "--group", "b", "sac*"]
    assert main(["compare", *groups, "--out=rows.json"]) == 0
    rows = json.loads(Path("rows.json").read_bytes())
    assert {row["group"]: row["runs"] for row in rows} == {"a": 2, "b": 1}


def test_eval_takes_runs_their_best_and_model_files(monkeypatch):
    for name in ("a", "b"):
        shutil.copytree(RELEASED, Path("trained", name))
    monkeypatch.setattr(evaluate, "make_task", lambda policy, *_: Path(policy.name).as_posix())
    monkeypatch.setattr(evaluate, "run_tasks", lambda tasks: (task for task in tasks))
    monkeypatch.setattr(evaluate, "collect_rows", lambda tasks, *_: list(tasks))
    assert evaluate.evaluate(["*@best", "trained/b/*.onnx"], episodes=1, results_dir="trained") == [
        *("a@best", "b@best", "trained/b/CartPole.onnx")
    ]


def test_a_command_for_one_run_takes_a_pattern_with_one_match(capsys):
    assert main(["status", "sac*"]) == 0
    assert "sac-1: finished" in capsys.readouterr().out
    assert main(["status", "*-1"]) == 2
    assert "2 match, such as ppo-1 and sac-1" in capsys.readouterr().err


def test_no_match_is_named():
    with pytest.raises(UsageError, match=r"No run matches td3\*, here or in results"):
        playfleet.compare("td3*")


def test_a_question_mark_in_a_uri_begins_its_query():
    assert expand("s3://bucket/a?region=x", "results", bool) == ["s3://bucket/a?region=x"]
