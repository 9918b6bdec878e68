import socket
import sys
import threading

import psutil
import pytest

from playfleet.core.engine import Answer, Sampler
from playfleet.core.errors import UsageError
from playfleet.engines.diagnostics import action_log
from playfleet.engines.diagnostics import replay as replay_module
from playfleet.engines.diagnostics.replay import replay
from playfleet.engines.unity import UNITY, demo
from tests.engines.support import (
    Editor,
    agent,
    free_port,
    incident_of,
    is_gone,
    play,
    step,
    wait_until,
)
from tests.shared import CRASHED


@pytest.fixture
def save(tmp_path):
    def write(engine, player=None):
        folder = tmp_path / "incident"
        folder.mkdir()
        for name, data in incident_of(engine, player).evidence.items():
            (folder / name).write_bytes(data)
        engine.close()
        return folder

    return write


@pytest.fixture
def killed_demo(start, save):
    def make(exchanges, **options):
        engine = start(sys.executable, demo.ARGUMENTS, **options)
        player = play(engine, exchanges)
        game = psutil.Process(engine.status().pid)
        game.kill()
        wait_until(lambda: is_gone(game.pid))
        return save(engine, player)

    return make


def replayed(folder, env_path=None, editor=False):
    lines = []
    return replay(folder, env_path=env_path, editor=editor, say=lines.append), "\n".join(lines)


def test_a_crash_comes_again_with_the_same_parameters_and_resets(standin, save):
    engine = standin("--game relay --crash-at 300", parameters={"prize": 2.0})
    player = play(engine, 50)
    player.next_answer = Answer([], {"prize": Sampler("uniform", (3.0, 4.0), 1)}, reset=True)
    again, said = replayed(save(engine, player))
    assert again
    assert f"It came again, at the same exchange: Engine 0 {CRASHED}" in said
    assert "diverged" not in said


def test_a_frozen_game_is_held_until_ctrl_c(standin, save, monkeypatch):
    monkeypatch.setattr("shutil.which", lambda name: None)
    folder = save(standin("--hang-at 9", fleet_settings={"hang_timeout": 1.5}))
    monkeypatch.setattr(replay_module.sys.stdin, "isatty", lambda: True)
    held = {}

    def say(line):
        if "Attach a debugger" in line:
            pid = int(line.split("process ")[1].split(".")[0])
            held[pid] = not is_gone(pid)
            raise KeyboardInterrupt

    assert replay(folder, env_path=None, editor=False, say=say)
    ((pid, was_alive),) = held.items()
    assert was_alive
    assert is_gone(pid)


def test_a_fault_from_outside_does_not_come_again(killed_demo):
    again, said = replayed(killed_demo(400))  # long enough to be spooled
    assert not again
    assert "matched the record for all 400 exchanges.\nThe fault did not come again" in said


def test_divergence_is_placed(killed_demo):
    path = killed_demo(5) / action_log.FILE_NAME
    path.write_bytes(path.read_bytes().replace(b'"seed": 7', b'"seed": 8', 1))
    assert "The game diverged at exchange 1:" in replayed(path.parent)[1]


def test_a_record_is_bounded_and_says_so(killed_demo, monkeypatch):
    monkeypatch.setattr(action_log, "MAX_BYTES", 2700)  # an entry has 11 + 12 + 32 * 8 bytes
    again, said = replayed(killed_demo(50))
    assert not again
    assert "cut by its size limit, after 10 exchanges" in said
    assert "ends 40 exchanges before the fault" in said


@pytest.mark.parametrize(
    ("agents", "words"),
    [(1, "do not fit the agents that ask at exchange 1"), (32, "gone silent after 1 exchanges")],
)
def test_a_replay_into_the_editor(killed_demo, monkeypatch, agents, words):
    folder = killed_demo(5, fleet_settings={"hang_timeout": 3})
    monkeypatch.setattr(UNITY, "editor_port", port := free_port())
    monkeypatch.setattr(replay_module.sys.stdin, "isatty", lambda: False)

    def press_play():
        wait_until(lambda: accepts_connections(port))
        editor = Editor(port)
        editor.press_play()
        editor.send(step([agent(n) for n in range(agents)], actions={"continuous": 2})).result()

    user = threading.Thread(target=press_play)
    user.start()
    again, said = replayed(folder, editor=True)
    user.join()
    assert not again
    assert f"press Play. It must use port {port}." in said
    assert words in said


def accepts_connections(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def test_unreadable_records_are_named(killed_demo, tmp_path):
    with pytest.raises(UsageError, match="cannot be read"):
        replayed(tmp_path)
    path = killed_demo(3) / action_log.FILE_NAME
    whole = path.read_bytes()
    newer = whole.replace(b'"format_version": 1', b'"format_version": 2', 1)
    for data, words in [
        (whole[:-1], "is damaged"),
        (b"[" * 10**5, "is damaged"),
        (newer, "format 2"),
    ]:
        path.write_bytes(data)
        with pytest.raises(UsageError, match=words):
            replayed(path.parent)
