"""The collector against the stand-in game's process, without Ray or a learner."""

import os
import re
import socket
import subprocess
import sys
import time
import zlib
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import psutil
import pytest

from playfleet.core.engine import EngineGone
from playfleet.core.errors import PlayfleetError
from playfleet.core.incident import Kind
from playfleet.core.lease import EnvConfig, Lease
from playfleet.core.policy import Weights
from playfleet.engines.launch import Launch
from playfleet.engines.unreal import UNREAL
from playfleet.policy.unreal.snapshot import split
from playfleet.settings.schema import RunSettings
from tests.engines.support import free_port
from tests.unreal.standin.communicators import guid
from tests.unreal.support import GAME, ledgers_in, segments_left

SMALL = ["--batch=42", "--agents=4", "--hidden=8"]
TRANSPORTS = pytest.mark.parametrize("transport", ["socket", "shm"])


class Session:
    def __init__(self, folder):
        self.folder, self.collector = folder, UNREAL.make_collector(0, 0, [0])
        self.game = ["--ledger", str(folder / "ledgers"), *SMALL]
        self.weights, self.results = None, []

    def start(self, transport, *game, by_hand=False, port=5005, **fleet):
        env = {"env_path": None if by_hand else str(GAME), "env_args": [*self.game, *game]}
        keys = {"env_settings": env | {"base_port": port}}
        keys["fleet_settings"] = {"transport": transport, "fixed_ports": port != 5005, **fleet}
        launch = Launch(RunSettings.model_validate(keys), 0, 1, self.folder, {})
        self.collector.attach(UNREAL.start_for_training(launch), EnvConfig())

    def lease(self, **keys):
        weights = {"Agent": self.weights} if self.weights else {}
        lease = Lease(0, weights, dict.fromkeys(weights, 1), 0.1, **keys)
        result, self.batches = self.collector.collect(lease)
        self.results.append(result)
        for spec, _ in result.new_behaviors:
            self.weights = Weights(spec, 0, spec.own.networks, "clip", 0, False)
        return result

    def until(self, field, **keys):
        while not getattr(result := self.lease(**keys), field):
            assert not result.engine_ended, result.fatal_incident
        return result

    def update(self):
        """Changes the last weight of each network that ends in one."""
        version = self.weights.version + 1
        policy, *others = split(self.weights.graph)
        graph = b"".join([policy, *(n[:-4] + bytes([version]) + n[-3:] for n in others)])
        self.weights = replace(self.weights, version=version, graph=graph)
        return [zlib.crc32(network) for network in split(graph)]

    @property
    def ledger(self):
        return max(ledgers_in(self.folder / "ledgers"), key=lambda ledger: ledger["started_at"])


@pytest.fixture
def session(tmp_path):
    session = Session(tmp_path)
    with closing(session.collector):
        yield session
    assert not segments_left(ledgers_in(tmp_path / "ledgers"))


@TRANSPORTS
@pytest.mark.parametrize("version", ["5.5", "5.8"])
def test_batches_name_the_weights_that_played_and_the_end_is_clean(session, transport, version):
    session.start(transport, f"--version={version}", f"--memory={8 * (version == '5.5')}")
    for _ in range(3):
        assert session.until("fragment_infos").fragment_infos["Agent"].steps == 42
        assert session.batches["Agent"].played_with == session.weights.graph
        assert set(session.batches["Agent"].steps.versions) == {session.weights.version}
        final = session.update()
    session.collector.finish({"Agent": session.weights})
    session.collector.close()
    ledger, keeps_its_critic = session.ledger, (transport, version) == ("shm", "5.8")
    assert ledger["complete"]
    assert len(ledger["sent"]) == 3 + (version == "5.5")
    same = [ours == theirs for ours, theirs in zip(final, ledger["weights"], strict=True)]
    assert same == [True, not keeps_its_critic, True, True]


@TRANSPORTS
def test_pings_keep_a_game_waiting_for_longer_than_its_timeout(session, transport):
    session.start(transport, "--slot-seconds=2.5", "--quit-when-complete", hang_timeout=3)
    session.until("fragment_infos")
    time.sleep(3.5)
    session.until("fragment_infos")
    assert session.ledger["pings"] > 1


@pytest.mark.parametrize(
    ("transport", "fault", "kind", "words"),
    [
        ("socket", "kill", Kind.ENGINE_CRASH, "SIGKILL after 2 exchanges"),
        ("shm", "kill", Kind.ENGINE_CRASH, "SIGKILL after 2 exchanges"),
        ("shm", "freeze", Kind.ENGINE_HANG, "was suspended"),
        ("socket", "garbage", Kind.BAD_MESSAGE, "episodes do not cover its steps"),
    ],
)
def test_a_fault_in_mid_batch_is_diagnosed(session, transport, fault, kind, words):
    session.start(transport, f"--fault={fault}", "--fault-step=60", hang_timeout=2)
    session.until("fragment_infos")
    incident = session.until("engine_ended").fatal_incident
    assert (incident.kind, words in incident.message) == (kind, True), incident.message
    assert b"rewards" in incident.evidence["exchanges.txt"]


def test_an_exception_on_the_games_thread_is_an_incident(session, monkeypatch):
    monkeypatch.setattr("playfleet.engines.unreal.game.check_episodes", lambda batch: 1 / 0)
    session.start("shm")
    incident = session.until("engine_ended").fatal_incident
    assert incident.kind is Kind.ENGINE_CRASH
    assert incident.message == "Engine 0 raised ZeroDivisionError: division by zero"
    assert b"Traceback" in incident.evidence["output.txt"]


def test_an_episode_with_nan_is_discarded_and_the_game_goes_on(session):
    session.start("shm", "--fault=nan")
    result = session.until("fragment_infos")
    assert (result.fragment_infos["Agent"].steps, result.discarded) == (
        38,
        {Kind.BAD_OBSERVATION: 1},
    )
    assert [incident.kind for incident in result.incidents] == [Kind.BAD_OBSERVATION]
    assert session.until("fragment_infos").fragment_infos["Agent"].steps == 42


@pytest.mark.parametrize("evaluating", [False, True])
def test_the_games_own_first_batch_is_no_measure_of_a_trained_policy(session, evaluating):
    session.start("socket", "--episodes=5")
    session.until("new_behaviors")
    own, _ = session.weights.graph, session.update()
    infos = session.until("fragment_infos", evaluating=evaluating).fragment_infos
    assert (infos["Agent"].steps, len(infos["Agent"].episodes)) == (20, 5 * evaluating)
    assert session.batches["Agent"].played_with == (session.weights.graph if evaluating else own)


@TRANSPORTS
def test_an_imitation_session_is_refused_by_name(session, transport):
    session.start(transport, "--imitation")
    with pytest.raises(PlayfleetError, match=r"imitation learning .*\(BehaviorCloning\)"):
        session.until("engine_ended")


def test_returns_of_the_games_own_weights_are_not_those_of_given_snapshots(session):
    session.start("socket")
    session.until("new_behaviors")
    session.update()
    session.weights = replace(session.weights, version=0)
    assert not session.until("fragment_infos").fragment_infos["Agent"].episodes
    assert session.until("fragment_infos").fragment_infos["Agent"].episodes


def test_a_game_on_the_other_transport_is_told_about_the_flag(session):
    session.start("socket", f"-LearningAgentsControlsGuid={guid()}", "-LearningAgentsConfigPath=.")
    message = session.until("engine_ended").fatal_incident.message
    assert re.search("code 99 at start-up.*--transport", message)


def test_no_segment_outlives_a_kill_of_all_our_processes(tmp_path):
    script = (
        "import pathlib, sys; from tests.unreal.test_sessions import Session\n"
        "session = Session(pathlib.Path(sys.argv[1])); session.start('shm')\n"
        "session.until('fragment_infos'); print(flush=True); input()"
    )
    (temporary := tmp_path / "temporary files").mkdir()
    with subprocess.Popen(
        [sys.executable, "-c", script, tmp_path],
        cwd=Path(__file__).parents[2],
        env=os.environ | {"TMPDIR": str(temporary)},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
    ) as worker:
        assert worker.stdout.readline()
        ledgers = ledgers_in(tmp_path / "ledgers")
        assert len(segments_left(ledgers)) == 15
        for child in psutil.Process(worker.pid).children():  # the game and the resource tracker
            child.kill()
        worker.kill()
    deadline = time.monotonic() + 60
    while any(temporary.iterdir()) and time.monotonic() < deadline:
        time.sleep(0.02)
    assert (segments_left(ledgers), list(temporary.iterdir())) == ([], [])


@pytest.mark.parametrize("answered", [False, True])
def test_play_after_an_editor_died_awaiting_its_answer(session, answered, monkeypatch):
    monkeypatch.setenv("PLAYFLEET_CACHE", str(session.folder / "cache"))
    session.start("shm", by_hand=True)
    (notice,) = session.lease().engine.notices
    name, folder = re.search(r"Guid (\S+) and Config Path (.+), and", notice).groups()
    command = [GAME, *session.game, "--level-seconds=0.2"]
    command += [f"-LearningAgentsControlsGuid={name}", f"-LearningAgentsConfigPath={folder}"]
    with subprocess.Popen(command) as editor:
        try:
            session.until("fragment_infos")
        finally:
            editor.kill()
    if answered:
        session.lease()
    with subprocess.Popen(command) as editor:
        try:
            while len(ledgers_in(session.folder / "ledgers")) < 2 or not session.ledger["sent"]:
                assert editor.poll() is None
                time.sleep(0.02)
            for _ in range(2):
                session.until("fragment_infos")
                assert session.batches["Agent"].played_with == session.weights.graph
                session.update()
        finally:
            editor.kill()


def test_two_trainers_do_not_share_an_editors_controls(session):
    session.start("shm", by_hand=True)
    with pytest.raises(EngineGone, match="End any other trainer"):
        session.start("shm", by_hand=True)
    session.collector.close()
    session.start("shm", by_hand=True)


def play_and_stop(session, *flags):
    stop = session.folder / "stop"
    with subprocess.Popen([GAME, *session.game, "--stop-file", stop, *flags]) as editor:
        try:
            session.until("fragment_infos")
            stop.touch()
            assert session.until("engine_ended").fatal_incident is None
        except BaseException:
            editor.kill()
            raise
    assert (editor.returncode, session.ledger["complete"]) == (0, False)


def test_the_editor_is_told_its_port_and_stop_is_no_incident(session):
    port = free_port()
    session.start("socket", by_hand=True, port=port)
    assert re.search(rf"127\.0\.0\.1 and Port {port}", session.lease().engine.notices[0])
    play_and_stop(session, f"-LearningAgentsPort={port}")


def test_a_probe_of_the_editors_port_is_no_session(session):
    port = free_port()
    session.start("socket", by_hand=True, port=port)
    socket.create_connection(("127.0.0.1", port)).close()
    play_and_stop(session, f"-LearningAgentsPort={port}")


@pytest.mark.parametrize("version", ["5.5", "5.6"])
def test_an_editor_that_spawns_its_trainer_is_handed_over(session, version, monkeypatch):
    monkeypatch.setenv("PLAYFLEET_CACHE", str(session.folder / "cache"))
    session.start("shm", by_hand=True)
    module = Path(__file__).parents[2] / "examples" / "unreal" / "playfleet_trainer.py"
    play_and_stop(session, f"--version={version}", f"--spawn={module}")
