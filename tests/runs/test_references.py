"""What a user types for a run or a checkpoint, and what it is taken to mean."""

from pathlib import Path

import pytest

from playfleet.runs.references import Reference, Target, expand, find_init_path, find_run, resolve
from playfleet_cluster.cli import main


@pytest.fixture(autouse=True)
def _folders(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for run in ("results/a", "results/odd@best"):
        for folder in ("checkpoints", "Walker"):
            Path(run, folder).mkdir(parents=True)
        for file in ("configuration.yaml", "summary.json", "checkpoints/1.json", "Walker/W-5.pt"):
            Path(run, file).touch()
    Path("a").mkdir()  # has the name of a run id, and is no run


@pytest.mark.parametrize(
    ("text", "location", "best", "target"),
    [
        ("a", "results/a", False, Target.RUN),
        ("a@BEST", "results/a", True, Target.RUN),
        ("a/Walker", "results/a/Walker", False, Target.BEHAVIOR),
        ("a/Walker@best", "results/a/Walker", True, Target.BEHAVIOR),
        ("results/a/Walker/W-5.pt", "results/a/Walker/W-5.pt", False, Target.FILE),
        ("odd@best", "results/odd@best", False, Target.RUN),
        ("odd@best@best", "results/odd@best", True, Target.RUN),
        ("absent", "results/absent", False, Target.MISSING),
    ],
)
def test_text_is_parsed_into_a_location_and_a_selector(text, location, best, target):
    reference = resolve(text, "results", Path.is_file)
    assert (reference.location, reference.selector.best) == (Path(location), best)
    assert (reference.name, reference.target()) == (text, target)


def test_a_folder_with_the_name_of_a_run_id_does_not_hide_the_run():
    assert Reference.at(Path("a")).target() is Target.FOLDER
    assert find_run("a", "results").location == Path("results/a")


def test_a_name_has_no_credentials():
    assert find_run("s3://me:hush@bucket/a", "results").name == "s3://bucket/a"


def test_matches_keep_the_selector():
    assert expand("results/a*@best", "results", Path.is_dir) == [f"{Path('results/a')}@best"]


def test_a_bare_init_path_is_a_file_of_the_other_run():
    found = find_init_path("W-5.pt", "Walker", Reference.in_results("a@best", "results"))
    assert (found.location, found.has_selector) == (Path("results/a/Walker/W-5.pt"), False)


@pytest.mark.parametrize("command", ["status", "stop"])
def test_a_command_for_a_whole_run_refuses_a_selector(command, capsys):
    assert main([command, "a@best"]) == 2
    assert "Leave out @best" in capsys.readouterr().err
