"""Windows' limit of 259 characters in a path, played on any system."""

import shutil
from pathlib import Path

import pytest

from playfleet.runs.folder import RunFolder
from playfleet.runs.names import excess_length
from playfleet.system import native
from playfleet_cluster.cli import main
from playfleet_cluster.sweeps.state import open_sweep
from tests.comparison.runs import write_run
from tests.comparison.test_sweep_plans import plan

VALUES = {"learning_rate": 0.001, "beta": 0.01, "epsilon": 0.2, "lambd": 0.9, "num_epoch": 3}
WHOLE = "learning_rate=0.001,beta=0.01,epsilon=0.2,lambd=0.9,num_epoch=3"


@pytest.fixture
def room(tmp_path, monkeypatch):
    """Sets the limit to so many characters below the current folder."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("socket.gethostname", lambda: "DESKTOP-1234567")

    def limit(characters):
        longest = characters and len(str(Path.cwd())) + characters
        monkeypatch.setattr(native, "longest_path", lambda: longest)

    return limit


def trial_of(**settings):
    (trial,) = open_sweep(RunFolder(Path("results/sweep")), plan(VALUES, **settings), seeds=1)[1]
    return trial.name


def test_the_estimate_is_the_length_of_the_longest_file(room):
    run = write_run(Path("results/a"), {100: 1.0}, behavior="Ball")
    longest = max(len(f"/{path}") for path in run.rglob("*"))
    room(longest)
    assert excess_length(run, ["Ball"]) == 0
    room(longest - 3)
    assert excess_length(run, ["Ball"]) == 3


def test_a_run_that_would_not_fit_is_refused_before_anything_is_made(room, capsys):
    room(100)
    assert main(["train", "--env=CartPole-v1", f"--run-id={'a' * 40}"]) == 2
    assert "too long for Windows. Choose a shorter --results-dir" in capsys.readouterr().err
    assert not list(Path().iterdir())


def test_a_trials_folder_is_shortened_only_where_it_would_not_fit(room):
    room(None)
    assert trial_of() == f"{WHOLE}/seed-0"
    shutil.rmtree("results")
    room(160)
    assert trial_of() == "learning_rate=0.001,bet~c90c6dc4/seed-0"


@pytest.mark.parametrize(("before", "after"), [(None, 160), (160, None)])
def test_a_resume_keeps_the_folders_that_the_trials_have(room, before, after):
    room(before)
    write_run(Path("results/sweep", name := trial_of()), {100: 1.0})
    room(after)
    assert trial_of(checkpoint_settings__resume=True) == name
