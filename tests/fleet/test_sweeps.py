"""`playfleet sweep`, whole."""

import json
import re
import shutil
import subprocess
import sys
from contextlib import suppress

import pytest
import yaml

from playfleet.runs import files
from tests.comparison import games
from tests.fleet.harness import KILLED
from tests.shared import shared


def summaries(fleet):
    found = {}
    for path in (fleet.folder / "results").glob("sweep/*/*/summary.json"):
        with suppress(FileNotFoundError):
            found[f"{path.parts[-3]}/{path.parts[-2]}"] = json.loads(files.read(path))
    return found


def steps(fleet):
    entries = {name: each["behaviors"].values() for name, each in summaries(fleet).items()}
    return {name: sum(entry["steps"] for entry in each) for name, each in entries.items()}


def line(fleet, max_steps, game, *flags):
    config = fleet.config(max_steps, "Pole")
    return "sweep", config, f"--env={game}", "--out=rows.json", *flags


def rows(fleet):
    return json.loads((fleet.folder / "rows.json").read_bytes())


@pytest.mark.slow
def test_a_trial_whose_game_always_crashes_is_marked_and_the_rest_are_ranked(fleet, monkeypatch):
    monkeypatch.setenv("TEST_LOT", str(fleet.folder / "lot"))
    flags = "--grid=learning_rate=1e-3,1e-4", "--seeds=2", "--parallel=2"
    fleet.launch(*line(fleet, 1500, f"{games.__file__}:doomed_for_one_trial", *flags))
    fleet.until(lambda: len(summaries(fleet)) == 4)  # four runs can outlast one's patience
    output = fleet.wait()

    assert sorted(steps(fleet).values()) == [0, 1500, 1500, 1500]
    (failed,) = (name for name, each in summaries(fleet).items() if each["status"] == "failed")
    assert f"{failed} has failed." in output
    first, second = rows(fleet)
    assert (first["rank"], second["rank"], first["steps"]) == (1, 2, 1500)
    assert first["iqm"] >= second["iqm"] > 8
    assert {(row["runs"], row["left_out"]) for row in (first, second)} == {
        *((1, "1 failed"), (2, None))
    }
    sweep = fleet.folder / "results" / "sweep"
    assert f"<td>{failed}</td>" in (sweep / "report.html").read_text(encoding="utf-8")
    best = yaml.safe_load((sweep / "best.yaml").read_bytes())["behaviors"]["Pole"]
    assert best["hyperparameters"]["learning_rate"] == float(first["group"].partition("=")[2])


@pytest.mark.slow
def test_ctrl_c_saves_and_kill_leaves_nothing_and_a_resume_ends_exactly(fleet):
    sweep = line(fleet, 60_000, "CartPole-v1", "--grid=beta=0.1,0.01", "--seeds=1", "--parallel=1")
    fleet.launch(*sweep)
    fleet.until(lambda: any(steps(fleet).values()))
    fleet.press_ctrl_c()
    assert "repeat the command with --resume" in fleet.wait(130)
    ((name, summary),) = summaries(fleet).items()
    assert summary["status"] == "interrupted"
    saved = steps(fleet)[name]

    fleet.launch(*sweep, "--resume")
    fleet.until(lambda: len(steps(fleet)) == 2 and all(steps(fleet).values()))
    fleet.process.kill()
    fleet.wait(KILLED)

    fleet.launch(*sweep, "--resume")
    fleet.wait()
    assert list(steps(fleet).values()) == [60_000, 60_000]
    log = fleet.folder / "results" / "sweep" / name / "run_logs" / "playfleet.log"
    assert f"resumes at step {saved} of" in log.read_text(encoding="utf-8")


@pytest.mark.slow
def test_early_stopping_drops_a_combination_for_good_and_speaks_to_loopback_only(fleet):
    sandbox = shared("tools/loopback-only")  # so that a regression could reach nobody
    if not shutil.which("strace") or subprocess.run([sandbox, "true"]).returncode:
        pytest.skip("needs strace, and the right to make a network namespace")
    bare = ["env", "-u", "RAY_USAGE_STATS_ENABLED", "-u", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"]
    strace = ["strace", "--seccomp-bpf", "-fqq", "-e", "trace=connect,bind,sendto", "-o", "trace"]
    flags = "--grid=env_settings.env_args.0=prize=2,prize=1", "--early-stopping", "--parallel=1"
    flags += "--seeds=2", "--set=env_settings.env_args=[prize=0]"
    sweep = line(fleet, 20_000, f"{games.__file__}:paying", *flags)
    fleet.launch(*sweep, prefix=[sandbox, *bare, f"HOME={fleet.folder}", *strace])
    assert "is stopped early" in fleet.wait()
    before = steps(fleet)
    fleet.launch(*sweep, "--resume")
    fleet.wait()

    assert steps(fleet) == before
    stopped, *finished = sorted(before.values())
    assert 5000 <= stopped < 20_000 and finished == [20_000, 20_000]
    assert [(row["iqm"], row["left_out"]) for row in rows(fleet)] == [
        *((10, None), (None, "1 stopped early"))
    ]
    trace = (fleet.folder / "trace").read_text()
    addresses = set(re.findall(r'(?:inet_addr\(|AF_INET6, )"([^"]*)"', trace))
    assert "::ffff:127.0.0.1" in addresses
    assert addresses <= {"127.0.0.1", "::1", "::ffff:127.0.0.1"}


@pytest.mark.slow
@pytest.mark.skipif(sys.platform == "win32", reason="needs a link")
def test_a_python_whose_path_has_a_space_sweeps(fleet):
    (link := fleet.folder / "my games").symlink_to(sys.prefix)
    flags = "--grid=beta=0.01", "--seeds=1"
    fleet.follow(
        [link / "bin/python", "-m", "playfleet_cluster", *line(fleet, 500, "CartPole-v1", *flags)]
    )
    fleet.wait()
    assert list(steps(fleet).values()) == [500]
