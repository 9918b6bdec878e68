"""Real processes that crash, hang, fail to start, or lose their worker."""

import os
import shutil
import signal
import socket
import subprocess
import sys
import time
from itertools import pairwise

import psutil
import pytest

from playfleet.core.engine import EngineGone, EngineState
from playfleet.core.incident import Kind
from playfleet.engines.diagnostics.evidence import MemoryHistory
from playfleet.engines.unity import demo
from playfleet.engines.unity.protocol import UnityProtocol
from tests.engines.support import Player, free_port, incident_of, is_gone, play, wait_until
from tests.shared import CRASHED

GREETS_AND_SLEEPS = """
import sys, time
from tests.engines.support import Editor
Editor(sys.argv[2]).press_play()
time.sleep(600)
"""

WORKER = """
import pathlib, sys
from playfleet.engines import engine_kind
from playfleet.engines.launch import Launch
from playfleet.engines.unity.demo import ARGUMENTS
from playfleet.settings.schema import RunSettings
from tests.engines.support import play
wrapper = (
    "import subprocess, sys, time;"
    "subprocess.Popen([sys.executable, '-c', 'import time; time.sleep(600)']);"
    "subprocess.call([sys.executable, *sys.argv[1:]]); time.sleep(600)"
)
env = {"env_path": sys.executable, "env_args": ["-c", wrapper, *ARGUMENTS]}
settings = RunSettings.model_validate({"env_settings": env})
engine = engine_kind("unity").start(Launch(settings, 0, 0, pathlib.Path(sys.argv[1]), {}))
play(engine, 2)
print(engine.status().pid, flush=True)
sys.stdin.read()
"""


@pytest.fixture(autouse=True)
def children_import_the_tests(monkeypatch, request):
    monkeypatch.chdir(request.config.rootpath)


def test_a_crash_is_told_with_its_evidence(standin, tmp_path):
    engine = standin("--crash-at 20", index=2)
    incident = incident_of(engine)
    assert incident.kind == Kind.ENGINE_CRASH
    assert incident.message == f"Engine 2 {CRASHED} after 19 exchanges."
    assert b"Waiting: playfleet, for the game, since" in incident.evidence["diagnosis.txt"]
    assert b"Injecting fault: crash" in incident.evidence["log.txt"]
    assert b"Exchange 19" in incident.evidence["exchanges.txt"]
    assert len(incident.evidence["memory.csv"].splitlines()) > 1
    assert engine.status().state == EngineState.DOWN

    engine.close()
    standin(index=2)
    assert "Injecting fault" in (tmp_path / "run logs/Player-2-prev.log").read_text()


def test_a_spinning_game_is_left_for_close_to_kill(standin):
    engine = standin("--hang-at 5", fleet_settings={"hang_timeout": 2})
    pid = engine.status().pid
    incident = incident_of(engine)
    assert incident.kind == Kind.ENGINE_HANG
    assert "for 2 s after our answer to exchange 4, and was spinning" in incident.message
    assert incident.evidence["stack.txt"]
    assert not is_gone(pid)
    engine.close()
    assert is_gone(pid)


def test_a_suspended_game_is_told_from_a_spinning_one(start, monkeypatch):
    monkeypatch.setattr(shutil, "which", lambda name: None)
    engine = start(sys.executable, demo.ARGUMENTS, fleet_settings={"hang_timeout": 1.5})
    player = play(engine, 1)
    game = psutil.Process(engine.status().pid)
    for process in [game, *game.children()]:
        process.suspend()
    incident = incident_of(engine, player)
    assert incident.message.endswith("was suspended.")
    assert b"No debugger" in incident.evidence["stack.txt"]


def test_time_that_the_game_waits_for_us_is_no_hang(start):
    engine = start(sys.executable, demo.ARGUMENTS, fleet_settings={"hang_timeout": 1.5})
    player = play(engine, 2)
    time.sleep(2)
    play(engine, 2, player)


def test_time_that_we_were_suspended_is_no_hang(start, monkeypatch):
    engine = start(sys.executable, ["-c", "import time; time.sleep(600)"])
    clock = time.monotonic
    for hours in (1, 2, 3):
        monkeypatch.setattr(time, "monotonic", lambda hours=hours: clock() + 3600 * hours)
        engine.play(Player(), 0.01)
    assert engine.status().state == EngineState.STARTING


def test_a_launched_game_that_says_goodbye_is_an_incident(standin):
    engine = standin()
    play(engine, 3)
    pid = engine.status().pid
    os.kill(pid, signal.SIGTERM)
    wait_until(lambda: is_gone(pid))
    incident = incident_of(engine, play_on := Player())
    assert incident.kind == Kind.ENGINE_CRASH
    assert incident.message == "Engine 0 quit by itself after 3 exchanges."
    assert not play_on.calls


def test_a_game_that_exits_at_once(start):
    incident = incident_of(start(sys.executable, ["-c", "print('no licence'); exit(3)"]))
    assert incident.kind == Kind.ENGINE_START
    assert incident.message == (
        "Engine 0 exited with code 3 at start-up, before it connected; "
        "its last output was 'no licence'."
    )
    assert b"no licence" in incident.evidence["output.txt"]


def test_a_game_that_never_connects(start, monkeypatch):
    monkeypatch.setattr(shutil, "which", lambda name: None)
    engine = start(sys.executable, ["-c", "import time; time.sleep(600)"], env={"timeout_wait": 2})
    incident = incident_of(engine)
    assert incident.kind == Kind.ENGINE_START
    assert "did not connect within 2 s, and was blocked" in incident.message


def test_a_game_that_never_asks_for_a_decision(start, monkeypatch):
    monkeypatch.setattr(shutil, "which", lambda name: None)
    engine = start(sys.executable, ["-c", GREETS_AND_SLEEPS], env={"timeout_wait": 8})
    incident = incident_of(engine)
    assert incident.kind == Kind.ENGINE_START
    assert "connected but asked for no decision within 8 s" in incident.message


def test_a_busy_port(start):
    with socket.create_server(("127.0.0.1", 0)) as taken, pytest.raises(EngineGone) as gone:
        port = taken.getsockname()[1]
        start(sys.executable, index=1, env={"base_port": port - 1})
    assert gone.value.incident.kind == Kind.ENGINE_START
    assert f"Engine 1 cannot listen on port {port}" in gone.value.incident.message


def test_two_engines_cannot_share_a_port(start):
    moved = {"env": {"base_port": free_port()}, "fleet_settings": {"fixed_ports": True}}
    start(**moved)
    with pytest.raises(EngineGone, match="busy"):
        start(**moved)


def test_a_build_that_has_vanished_frees_its_port(start, tmp_path):
    env = {"base_port": free_port()}
    with pytest.raises(EngineGone, match="Engine 0 could not be launched: There is no build"):
        start(tmp_path / "game", env=env)
    start(env=env, fleet_settings={"fixed_ports": True})


@pytest.mark.parametrize("killed", [True, False])
def test_nothing_outlives_its_worker(tmp_path, killed):
    command = [sys.executable, "-c", WORKER, tmp_path]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as worker:
        wrapper = psutil.Process(int(worker.stdout.readline()))
        family = [wrapper, *wrapper.children(recursive=True)]
        if killed:
            worker.kill()
    assert len(family) >= 3
    wait_until(lambda: all(is_gone(process.pid) for process in family))


def test_the_memory_history_spans_a_long_life_in_few_rows():
    history = MemoryHistory()
    for second in range(100_001):
        history.add(second, second * 10**6)
    rows = history.table().decode().splitlines()
    seconds = [float(row.split(",")[0]) for row in rows[1:]]
    assert 200 < len(rows) < 520
    assert (rows[1], rows[-1]) == ("0.0,0.0", "100000.0,100000.0")
    assert max(b - a for a, b in pairwise(seconds)) < 2000


def test_an_exception_on_the_connections_thread_is_an_incident(start, monkeypatch):
    monkeypatch.setattr(UnityProtocol, "read", lambda *_: 1 / 0)
    incident = incident_of(start(sys.executable, demo.ARGUMENTS))
    assert incident.kind is Kind.ENGINE_START
    assert incident.message == "Engine 0 raised ZeroDivisionError: division by zero"
    assert b"Traceback" in incident.evidence["output.txt"]
