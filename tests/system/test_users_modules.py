"""A user's files never replace a module in a process that playfleet starts, yet can be loaded."""

import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from playfleet.core.child_python import main_arguments
from playfleet.settings.plugins import load_class
from playfleet_cluster.jobs.remote import RESULT_PREFIX, RemoteCall
from playfleet_cluster.subprocess_call import in_subprocess

ROOT = Path(__file__).parents[2]
MODULES = "actors cluster random yaml numpy playfleet json argparse pickle pathlib ray/__init__"


@pytest.fixture(autouse=True)
def _users_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("ray").mkdir()
    for name in MODULES.split():
        Path(f"{name}.py").write_text(f"raise SystemExit('the user has a {name}.py')")
    Path("mine.py").write_text("from builtins import dict as Sink")


def python(*arguments, **options):
    line = [sys.executable, *arguments]
    return subprocess.run(line, capture_output=True, text=True, timeout=100, **options)


def test_the_command_as_a_module():
    done = python("-m", "playfleet_cluster", "eval", "absent", "--episodes=1")
    assert "absent holds no policy" in done.stderr


def test_the_command_as_a_module_loads_the_users_plug_in():
    Path("mine.py").write_text("raise ValueError('it was found')")
    sink = "--set=fleet_settings.statistics_sinks=[mine:Sink]"
    done = python("-m", "playfleet_cluster", "train", "--env=CartPole-v1", sink)
    assert "it was found" in done.stderr


def test_the_process_of_the_python_api_loads_the_users_plug_in():
    assert in_subprocess(load_class)("mine:Sink") is dict


def test_a_sweeps_trial():
    arguments = main_arguments("playfleet_cluster.sweeps.trial_command")
    done = python(*arguments, "absent.yaml", "--force", input="[]")
    assert (done.returncode, "absent.yaml" in done.stderr) == (2, True), done.stderr


def test_a_job():
    commands = []
    api = SimpleNamespace(start=lambda _job, command, _environment: commands.append(command))
    RemoteCall(api, "collect", "results", "a").start()
    done = python(*shlex.split(commands[0])[2:])
    assert done.stdout.startswith(RESULT_PREFIX), done.stderr


def test_the_script_for_rays_launcher():
    done = python(shutil.copy(ROOT / "configs/ray/launch.py", os.curdir), "absent.yaml")
    assert done.stdout == "playfleet: REFUSED (exit code 2)\n", done.stderr
