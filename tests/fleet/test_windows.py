"""Whole runs in the surroundings that are usual on Windows. Most of these run on any system."""

import json
import os
import sys

import pytest

from tests.fleet.harness import kill
from tests.shared import WINDOWS, standin

SLOW = ("--step-ms", 10)

# Windows delivers a console's event by running `CtrlRoutine` on a new thread in each process that
# is attached to it. After the console is closed, it gives a process 5 s. This does the same.
CONSOLE_EVENT = """
import ctypes, os, pathlib, sys, threading, time, psutil
def deliver(event):
    while not pathlib.Path("now").exists():
        time.sleep(0.05)
    kernel, attached = ctypes.windll.kernel32, (ctypes.c_ulong * 99)()
    listed = attached[: kernel.GetConsoleProcessList(attached, 99)]
    assert os.getpid() in listed
    for child in psutil.Process().children(recursive=True):
        if child.pid in listed:
            child.kill()
    kernel.CreateThread.restype = ctypes.c_void_p
    thread = kernel.CreateThread(None, None, kernel.CtrlRoutine, ctypes.c_void_p(event), 0, None)
    if event == 2:
        kernel.WaitForSingleObject(ctypes.c_void_p(thread), 5000)
        os._exit(129)
threading.Thread(target=deliver, args=(int(sys.argv.pop(1)),), daemon=True).start()
from playfleet_cluster.cli import main
sys.exit(main())
"""
NOTEBOOK = """
import _thread, json, pathlib, signal, sys, threading, time
import playfleet
signal.signal(signal.SIGINT, signal.default_int_handler)  # as a kernel does; a shell may ignore it
def press_stop():
    while not pathlib.Path("now").exists():
        time.sleep(0.05)
    _thread.interrupt_main()
threading.Thread(target=press_stop, daemon=True).start()
try:
    getattr(playfleet, sys.argv[1])(sys.argv[2], **json.loads(sys.argv[3]))
except KeyboardInterrupt:
    sys.exit(130)
"""
FACTORY = """
import json, os, pathlib, gymnasium
def make():
    pathlib.Path(os.environ["TEST_SEEN"]).write_text(json.dumps(os.environ["TEST_NAME"]))
    return gymnasium.make("CartPole-v1")
"""


@pytest.fixture
def temp(fleet, monkeypatch):
    """The temporary folder of a user whose name no code page has. It must end up empty."""
    (folder := fleet.folder.parent / "Zoë 田中ก").mkdir()
    for name in ("TMPDIR", "TEMP", "TMP"):
        monkeypatch.setenv(name, str(folder))
    yield folder
    assert not [path for path in folder.iterdir() if not path.name.startswith("torchinductor")]


def test_a_run_in_paths_with_accents_survives_a_killed_engine_a_stop_and_a_resume(fleet, temp):
    fleet.run = fleet.folder / "results" / "été 敵"
    fleet.start(fleet.config(10**9), "--run-id=été 敵", game=SLOW)
    fleet.until_steps(1500)
    kill(fleet.ledgers()[0]["pid"])
    fleet.until(lambda: any(each["recovery_seconds"] for each in fleet.summary["incidents"]))
    assert "interrupted" in fleet.command("stop", "été*")
    fleet.wait(143)
    stopped = fleet.steps()
    assert (fleet.run / "3DBall" / f"3DBall-{stopped}.onnx").exists()
    assert not list(temp.glob("pf-*"))

    output = fleet.train(fleet.config(stopped + 1003), "--run-id=été 敵", "--resume", engines=2)
    assert f"resumes at step {stopped}" in output
    assert (fleet.steps(), fleet.incidents) == (stopped + 1003, ["engine_crash"])
    assert "logging.cc" not in output  # Ray's own log
    fleet.assert_books_agree()


@pytest.mark.skipif(not WINDOWS, reason="is about Windows' console")
@pytest.mark.parametrize(("event", "code"), [(1, 130), (2, 129)], ids=["Ctrl-Break", "closed"])
def test_the_console_may_be_closed_or_ctrl_break_pressed(fleet, event, code):
    config = fleet.config(10**9, top={"fleet_settings": {"recovery_interval": 3600}})
    train = [
        "train",
        config,
        "--run-id=run",
        "--env",
        standin("player.x86_64"),
        "--env-args",
        *SLOW,
    ]
    fleet.follow([sys.executable, "-c", CONSOLE_EVENT, event, *train])
    fleet.until_steps(4500)
    (fleet.folder / "now").touch()
    fleet.wait(code)
    newest = max(fleet.run.glob("checkpoints/*.json"))
    assert json.loads(newest.read_bytes())["behaviors"]["3DBall"]["steps"] >= 3072


def interrupt(fleet, function, first, ready, **keywords):
    fleet.follow([sys.executable, "-c", NOTEBOOK, function, first, json.dumps(keywords)])
    fleet.until(ready)
    (fleet.folder / "now").touch()
    output = fleet.wait(130)
    (fleet.folder / "now").unlink()
    return output


def test_a_notebooks_interrupt_saves_and_the_game_has_its_environment(fleet, temp, monkeypatch):
    monkeypatch.setenv("TEST_NAME", "Zoë 田中ก")
    monkeypatch.setenv("TEST_SEEN", str(temp.parent / "seen ก"))
    (fleet.folder / "game.py").write_text(FACTORY)
    config = fleet.config(10**9, "Pole")
    interrupt(fleet, "train", config, lambda: fleet.steps("Pole"), env="game.py:make", run_id="run")
    assert fleet.summary["status"] == "interrupted"
    assert (fleet.run / "Pole" / f"Pole-{fleet.steps('Pole')}.pt").exists()
    assert json.loads((temp.parent / "seen ก").read_bytes()) == os.environ["TEST_NAME"]


@pytest.mark.slow
def test_a_notebooks_interrupt_stops_a_sweep_and_an_evaluation(fleet, temp):
    fleet.run = fleet.folder / "results" / "sweep" / "beta=0.1" / "seed-0"
    search = {"grid": {"beta": [0.1]}, "seeds": 1}
    search["settings"] = {"env_settings.env_path": "CartPole-v1"}
    interrupt(fleet, "sweep", fleet.config(10**9, "Pole"), lambda: fleet.steps("Pole"), **search)
    assert fleet.summary["status"] == "interrupted"
    assert (fleet.run / "Pole" / f"Pole-{fleet.steps('Pole')}.pt").exists()

    def begun():
        return "Evaluating" in fleet.output

    interrupt(fleet, "evaluate", "sweep/*/seed-?", begun, episodes=10**9, out="rows.json")
    (row,) = json.loads((fleet.folder / "rows.json").read_bytes())
    assert row["error"] == "Stopped by Ctrl-C."
