"""`playfleet train --address http://...`, against an imitation of the head's HTTP interface."""

import itertools
import os
import random
import time
from pathlib import Path

import pytest
import yaml

from playfleet import __version__
from playfleet.engines.builds.chunks import chunk_name
from playfleet.engines.builds.store import ChunkStore
from playfleet.engines.unreal import UNREAL
from playfleet.runs.summary import BehaviorSummary, Summary
from playfleet_cluster.cli import main
from playfleet_cluster.cli.options import settings_for
from playfleet_cluster.cli.parser import parse
from playfleet_cluster.jobs.bundle import results_folders
from playfleet_cluster.jobs.remote import RemoteCall
from tests.engines.test_demonstrations import recording
from tests.unreal.support import ROLES
from tests.unreal.test_learning import standin

BUILD = {
    "game.x86_64": b"#!/bin/sh\n",
    "game_Data/level 0": random.Random(0).randbytes(100_000),
    "game_Data/empty": b"",
    ".gitignore": b"*\n",
}


def write(files, folder="."):
    for name, content in files.items():
        path = Path(folder, name)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)


@pytest.fixture
def submit(imitated, monkeypatch, capsys):
    """Returns all that was printed. Sizes are scaled down, so that a build takes several rounds."""
    monkeypatch.setattr("playfleet.engines.builds.chunks.CHUNK_BYTES", 10_000)
    monkeypatch.setattr("playfleet_cluster.jobs.submit.PACK_BYTES", 20_000)
    monkeypatch.setattr("playfleet_cluster.jobs.submit.ROUND_BYTES", 40_000)
    write(BUILD, "My Game")

    def submit(*arguments, expect=0):
        code = main(["train", "--address", imitated.address, "--env", "My Game", *arguments])
        output = "".join(capsys.readouterr())
        assert code == expect, output
        return output

    return submit


def test_a_build_arrives_whole_and_only_its_changes_are_sent_again(imitated, submit):
    assert submit().count("left to send") == 3
    program = imitated.folder / imitated.settings.env_settings.env_path
    assert os.access(program, os.X_OK)
    for name in BUILD.keys() - {".gitignore"}:
        assert (program.parent / name).read_bytes() == BUILD[name]

    first_folder, imitated.uploaded = imitated.folder, 0
    assert "already has" in submit("--force")
    assert imitated.uploaded < 3_000
    assert (imitated.folder, imitated.settings.checkpoint_settings.force) == (first_folder, True)

    patched = b"new" + BUILD["game_Data/level 0"][3:]
    write({"game_Data/level 0": patched}, "My Game")
    assert "10.0 kB of 100.0 kB left" in submit()
    assert (imitated.folder / "build/game_Data/level 0").read_bytes() == patched


@pytest.mark.parametrize("flags", ["--run-id=a --auto-resume", "--initialize-from=./a/../a@best"])
def test_a_run_of_this_machine_is_said_to_stay_behind(submit, flags):
    assert "is not sent" not in submit(*flags.split())
    write({"results/a/checkpoints/1.json": b""})
    assert "is not sent" in submit(*flags.split())


def test_the_copy_of_a_clusters_run_is_not_resumed_from_nothing(tmp_path, capsys):
    summary = Summary(status="finished", behaviors={"A": BehaviorSummary(steps=5, max_steps=5)})
    write({"summary.json": summary.model_dump_json().encode(), "A.onnx": b"model"}, tmp_path / "a")
    assert main(["train", f"--results-dir={tmp_path}", "--run-id=a", "--resume"]) == 2
    assert "the --address that trained it" in capsys.readouterr().err


def test_a_zip_travels_without_its_neighbors(imitated, submit):
    write({"game.zip": b"packed"}, "My Game")
    submit("--env=My Game/game.zip")
    assert imitated.settings.env_settings.env_path == "build/game.zip"
    assert [path.name for path in (imitated.folder / "build").iterdir()] == ["game.zip"]


def test_the_files_that_the_config_names_travel_with_it(imitated, submit):
    behavior = {
        "init_path": "old/A-5.pt",
        "behavioral_cloning": {"demo_path": "demos"},
        "reward_signals": {"gail": {"demo_path": "other/a.demo"}},
    }
    fleet = {"side_channels": ["x/mine.py:A", "installed:B"], "statistics_sinks": ["y/mine.py:C"]}
    config = {"behaviors": {"A": behavior}, "fleet_settings": fleet}
    released = Path(__file__).parents[1] / "released" / "0.1.0"
    weights = (released / "ppo" / "CartPole" / "CartPole-4001.pt").read_bytes()
    write({"c.yaml": yaml.safe_dump(config).encode(), "old/A-5.pt": weights})
    write({"demos/a.demo": recording(), "other/a.demo": recording() + b"\x08"})
    write({"x/mine.py": b"# x", "y/mine.py": b"# y"})
    submit("c.yaml", "--auto-resume", "--env-args", "--name", "a b $HOME")

    def there(path):
        return (imitated.folder / path).read_bytes()

    settings = imitated.settings
    behavior, fleet = settings.behavior("A"), settings.fleet_settings
    assert there(behavior.init_path) == weights
    assert there(f"{behavior.behavioral_cloning.demo_path}/a.demo") == recording()
    assert there(behavior.reward_signals["gail"].demo_path) == recording() + b"\x08"
    assert there(fleet.side_channels[0].removesuffix(":A")) == b"# x"
    assert there(fleet.statistics_sinks[0].removesuffix(":C")) == b"# y"
    assert (fleet.side_channels[1], fleet.address) == ("installed:B", "auto")
    assert settings.env_settings.env_args == ["--name", "a b $HOME"]
    assert settings.checkpoint_settings.auto_resume


@pytest.mark.parametrize("init_path", ["old", "old/A_critic.bin"])
def test_all_four_of_unreals_snapshots_travel(imitated, submit, init_path):
    snapshots = [network.save() for network in standin()[0].networks]
    write({f"A_{role}.bin": each for role, each in zip(ROLES, snapshots, strict=True)}, "old")
    write({"Game.sh": b"#!/bin/sh\n"}, "Packaged")
    submit("--engine=unreal", "--env=Packaged", f"--set=default_settings.init_path={init_path}")
    there = imitated.folder / imitated.settings.default_settings.init_path
    assert UNREAL.read_model(there) == b"".join(snapshots)


def test_what_the_cluster_reaches_by_itself_is_named_and_not_sent(imitated, submit):
    results = "s3://bucket/runs?region=x"
    submit("--env=s3://bucket/game.zip", f"--results-dir={results}")
    assert imitated.settings.env_settings.env_path == "s3://bucket/game.zip"
    assert imitated.settings.checkpoint_settings.results_dir == results
    submit("--env=/game/a.x86_64", "--set=fleet_settings.ship_build=false")
    assert imitated.settings.env_settings.env_path == "/game/a.x86_64"
    assert not (imitated.folder / "build").exists()


@pytest.mark.parametrize(
    ("flag", "words"),
    [
        ("--env=windows/game.exe", "Build the game for Linux"),
        ("--results-dir=s3://me:secret@bucket/runs", "s3://bucket/runs was given with credentials"),
        ("--num-envs=many", "num-envs"),
        ("--run-id=../up", "inside the results folder"),
        ("--set=default_settings.behavioral_cloning.demo_path=no.demo", "no.demo"),
        ("--set=default_settings.init_path=no.pt", "no.pt"),
        ("--set=fleet_settings.side_channels=[no.py:A]", "no.py"),
    ],
)
def test_a_mistake_is_found_before_anything_is_sent(imitated, submit, flag, words):
    write({"windows/game.exe": b"MZ\0\0"})
    assert words in submit(flag, expect=2)
    assert imitated.uploaded == 0


def leave_a_run(settings):
    names = settings.checkpoint_settings
    run = Path(names.results_dir).expanduser() / names.run_id
    write({"summary.json": b"{}", "A.onnx": b"\0model", "A/A-1.pt": b"large"}, run)
    return 1


def test_models_come_back_also_from_a_failed_run(imitated, submit):
    imitated.training = leave_a_run
    output = submit("--run-id=sweep/a", expect=1)
    assert "playfleet: FAILED (exit code 1)" in output
    assert "on the head, in ~/results/sweep/a" in output
    copies = {path.name: path.read_bytes() for path in Path("results/sweep/a").iterdir()}
    assert copies == {"summary.json": b"{}", "A.onnx": b"\0model"}


def test_a_local_run_of_the_same_name_is_left_alone(imitated, submit):
    imitated.training = leave_a_run
    write({"checkpoints/1.json": b"", "A.onnx": b"mine"}, "results/ppo")
    assert "Nothing was copied" in submit(expect=1)
    assert Path("results/ppo/A.onnx").read_bytes() == b"mine"


@pytest.mark.parametrize(
    ("given", "on_the_head", "here"),
    [
        ("results", "~/results", "results"),
        ("my runs\\june", "~/my runs/june", "my runs\\june"),
        ("~/runs", "~/runs", "~/runs"),
        ("D:\\runs", "~/results", "D:\\runs"),
        ("../runs", "~/results", "../runs"),
        ("/volume", "/volume", "results"),
    ],
)
def test_results_folders(given, on_the_head, here):
    assert results_folders(given) == (on_the_head, Path(here).expanduser())


def test_lost_answers_repeat_no_line_and_no_job(imitated, submit):
    count = itertools.count()
    imitated.loses_answer = lambda _, path: "version" not in path and next(count) % 3 < 2
    imitated.instead["train"] = {"logs": "Running entrypoint for job x: y\n"}
    texts = itertools.accumulate(["one\ntw", "o\n", "", "three\n"] * 3, initial="")
    start = imitated.instead["train"]["logs"]
    imitated.later = [{"logs": start + text} for text in texts]
    end = imitated.later[-1]["logs"] + "playfleet: REFUSED (exit code 2)\n"
    imitated.later.append({"logs": end, "status": "FAILED"})
    output = submit(expect=2)
    lines = [line for line in output.splitlines() if not line.startswith(("[", "To follow"))]
    assert lines == ["one", "two", "three"] * 3 + ["playfleet: REFUSED (exit code 2)"]
    assert "connection to http://127.0.0.1" in output
    assert len(imitated.jobs) == 1


@pytest.mark.parametrize("spoilt", [500, 503, 429, "cut short"])
def test_a_request_of_any_kind_may_fail_and_the_models_still_come_back(imitated, submit, spoilt):
    seen = set()

    def spoil_the_first_of_each(method, path, status, text):
        if (method, path) in seen:
            return status, text
        seen.add((method, path))
        return (status, text[:-1]) if spoilt == "cut short" else (spoilt, "Traceback\nOops")

    imitated.spoils, imitated.training = spoil_the_first_of_each, leave_a_run
    output = submit(expect=1)
    assert output.count("playfleet: FAILED (exit code 1)") == len(imitated.jobs) == 1
    assert Path("results/ppo/A.onnx").read_bytes() == b"\0model"


def test_a_submission_that_the_head_failed_to_take_is_repeated(imitated, submit, monkeypatch):
    start, attempts = imitated._start, itertools.count()
    monkeypatch.setattr(imitated, "_start", lambda r: start(r) if next(attempts) % 2 else (500, {}))
    assert "playfleet: FINISHED" in submit()


def test_an_error_that_lasts_is_named_and_a_proxys_password_is_not(imitated, submit, monkeypatch):
    monkeypatch.setattr("playfleet_cluster.jobs.client.SERVER_ERROR_SECONDS", 0.05)
    imitated.spoils = lambda method, _, *good: (500, "Traceback\nFull") if method == "PUT" else good
    output = submit("--address", imitated.address.replace("//", "//me:hush@"), expect=1)
    assert f"playfleet: The cluster at {imitated.address} answered 500: Full." in output
    assert "hush" not in output


@pytest.mark.parametrize(
    ("logs", "code", "words"),
    [("playfleet: STOPPED (exit code 143)\n", 130, "Stopping"), ("", 1, "before it could save")],
)
def test_ctrl_c_stops_the_job_and_waits(imitated, submit, monkeypatch, logs, code, words):
    def interrupted(_step):
        monkeypatch.setattr(RemoteCall, "follow", follow)
        raise KeyboardInterrupt

    follow = RemoteCall.follow
    monkeypatch.setattr(RemoteCall, "follow", interrupted)
    imitated.instead["train"] = {}
    imitated.later = [{}, {}, {"status": "STOPPED", "logs": logs}]
    assert words in submit(expect=code)
    assert imitated.stopped == list(imitated.jobs)


def test_a_driver_that_was_killed_is_a_failure(imitated, submit):
    imitated.instead["train"] = {"status": "FAILED", "driver_exit_code": -9}
    assert "ended with -9" in submit(expect=1)


def test_a_head_that_was_restarted_is_named(imitated, submit):
    imitated.instead["train"] = {}
    imitated.loses_answer = lambda _, path: (
        "logs" in path and imitated.jobs[path.split("/")[3]]["logs"] == "" and imitated.jobs.clear()
    )
    assert "Repeat the command with --auto-resume" in submit(expect=1)


def test_another_version_or_none_on_the_head_is_named(imitated, submit, monkeypatch):
    monkeypatch.setattr("playfleet_cluster.jobs.entrypoint.__version__", "0.0.0")
    assert f"has playfleet 0.0.0, and this machine {__version__}" in submit(expect=2)
    imitated.instead["receive"] = {"status": "FAILED", "logs": "python: No module named cluster\n"}
    output = submit(expect=1)
    assert "No module named cluster" in output
    assert f"needs playfleet {__version__}" in output


def test_the_token(imitated, submit, monkeypatch):
    imitated.token = "right"
    monkeypatch.delenv("RAY_AUTH_TOKEN", raising=False)
    monkeypatch.setenv("RAY_AUTH_TOKEN_PATH", "token.txt")
    assert "asks for a token, and token.txt cannot be read" in submit(expect=1)
    write({"token.txt": b"\xef\xbb\xbfright\r\n"})
    submit()
    monkeypatch.setenv("RAY_AUTH_TOKEN", "wrong")
    assert "refuses this machine's token" in submit(expect=1)


def test_an_address_that_does_not_answer_is_refused_at_once(imitated, submit):
    imitated.loses_answer = lambda *_: True
    assert f"No Ray cluster answers at {imitated.address}" in submit(expect=1)


@pytest.mark.parametrize(
    ("given", "used"), [(None, "auto"), ("http://head:8265", "auto"), ("head:6379", "head:6379")]
)
def test_inside_a_job_the_address_is_the_jobs_own_cluster(monkeypatch, given, used):
    def address():
        options = parse(["train", *([f"--address={given}"] if given else [])])
        return settings_for(options).settings.fleet_settings.address

    assert address() == given
    monkeypatch.setenv("RAY_JOB_CONFIG_JSON_ENV_VAR", "{}")
    assert address() == used


def test_the_head_drops_what_is_old_unless_a_job_works_in_it(tmp_path, monkeypatch):
    store = ChunkStore(tmp_path)
    store.add(b"a")
    store.add(b"b")
    a, b = ({"f": [chunk_name(each)]} for each in (b"a", b"b"))
    in_use, idle = store.assemble(a), store.assemble(b)
    month_ago = time.time() - 30 * 24 * 3600
    for path in tmp_path.glob("*/*"):
        os.utime(path, (month_ago, month_ago))
    monkeypatch.chdir(in_use)
    assert store.missing(a) == []
    store.prune()
    assert (in_use.exists(), idle.exists()) == (True, False)
    assert (store.missing(a), store.missing(b)) == ([], [chunk_name(b"b")])
