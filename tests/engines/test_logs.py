"""Real processes that write far more than their logs may hold."""

import sys

import pytest

from playfleet.core.lease import LogPiece
from playfleet.engines.launch import Launch
from playfleet.engines.process import GameProcess
from playfleet.engines.support import logs
from playfleet.engines.support.remote_node import RemoteNodeSetup
from playfleet.settings.schema import RunSettings
from playfleet.system import native
from playfleet_cluster.workers.build_sync import BuildSync
from tests.engines.support import incident_of, wait_until

MB = 2**20
# It writes 20 MB at a time, and goes on when the file `go-N` appears.
CHATTY = """
import pathlib, sys, time
mode, log = sys.argv[1], pathlib.Path(sys.argv[-1])
file = sys.stdout.buffer if mode == "stdout" else log.open(mode)
file.write(b"first line\\n")
for burst in range(3):
    file.write((b"x" * 1023 + b"\\n") * 20 * 1024 + b"burst %d\\n" % burst)
    file.flush()
    (log.parent / f"wrote-{burst}").touch()
    while not (log.parent / f"go-{burst}").exists():
        time.sleep(0.01)
file.write(b"last line\\n")
"""
FLOOD = """
import sys
with open(sys.argv[-1], "wb") as log:
    for file in (log, sys.stdout.buffer):
        for _ in range(60):
            file.write(b"x" * 2**20 + b"\\n")
        file.write(b"out of ammo\\n")
sys.exit(3)
"""


def on_disk(path):
    with path.open("rb") as file:
        return native.size_on_disk(file)


def chatty(folder, mode):
    output, log = folder / "Player-0-output.log", folder / "Player-0.log"
    game = GameProcess([sys.executable, "-c", CHATTY, mode, str(log)], output, log)
    return game, output if mode == "stdout" else log


@pytest.mark.parametrize("mode", ["stdout", "wb", "ab"])
def test_a_log_is_bounded_while_the_game_runs_and_keeps_its_start_and_its_end(tmp_path, mode):
    game, path = chatty(tmp_path, mode)
    for burst in range(3):
        wait_until((tmp_path / f"wrote-{burst}").exists)
        wait_until(lambda: on_disk(path) <= logs.MAX_BYTES)
        end = game.end_of(path)
        assert end.endswith(b"x\nburst %d\n" % burst) and len(end) == 2**16 and 0 not in end
        (tmp_path / f"go-{burst}").touch()
    assert game.exit_code(wait=60) == 0
    game.end(0)
    kept = path.read_bytes()
    assert kept.startswith(b"first line\nxxx") and kept.endswith(b"x\nburst 2\nlast line\n")
    assert len(kept) < 2 * MB and kept.count(logs.OMISSION) == 1 and 0 not in kept


def test_the_end_of_a_flood_is_in_the_evidence(start, tmp_path):
    engine = start(sys.executable, ["-c", FLOOD])
    incident = incident_of(engine)
    assert "its last output was 'out of ammo'" in incident.message
    assert incident.evidence["log.txt"].endswith(b"x\nout of ammo\n")
    engine.close()
    assert sum(path.stat().st_size for path in (tmp_path / "run logs").iterdir()) < 4 * MB


def test_a_log_that_cannot_be_truncated_is_reported_and_shortened_at_the_end(tmp_path, monkeypatch):
    monkeypatch.setattr(logs, "_keeps_holes", lambda _: False)
    game, path = chatty(tmp_path, "wb")
    wait_until(lambda: (tmp_path / "wrote-0").exists() and game.unbounded_bytes > 20 * MB)
    game.end(0)
    assert path.stat().st_size < 2 * MB and path.read_bytes().endswith(b"burst 0\n")


def test_a_log_that_the_user_chose_is_left_whole(start, tmp_path):
    mine = tmp_path / "mine.log"
    engine = start(sys.executable, ["-c", FLOOD.replace("[-1]", "[2]"), "-logFile", mine])
    incident_of(engine)
    engine.close()
    assert mine.stat().st_size > 60 * MB


def test_what_comes_back_from_a_node_is_bounded_and_ends_as_the_log_does(tmp_path, monkeypatch):
    monkeypatch.setattr("playfleet.engines.support.remote_node.LOGS_EVERY_SECONDS", 0)
    settings = RunSettings.model_validate({"engine_settings": {"no_graphics": True}})
    build_sync, node_setup = BuildSync(settings, None, tmp_path), RemoteNodeSetup()
    folder = node_setup.prepare(Launch(settings, 0, 0, tmp_path, {}), {}).log_dir
    game, path = chatty(folder, "stdout")
    for burst in range(3):
        wait_until((folder / f"wrote-{burst}").exists)
        build_sync.store_logs(node_setup.logs())
        (folder / f"go-{burst}").touch()
    game.end(60)
    build_sync.store_logs(node_setup.logs(last=True))
    copy = tmp_path / path.name
    assert copy.read_bytes().endswith(b"burst 2\nlast line\n")

    for number in range(40):
        build_sync.store_logs([LogPiece(path.name, False, b"x" * MB + b"%d" % number)])
        assert copy.stat().st_size <= logs.MAX_BYTES
    assert copy.read_bytes().endswith(b"x39")
