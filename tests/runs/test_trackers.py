"""Trackers: MLflow against its real server on loopback, and W&B in its offline mode."""

import json
import os
import socket
import subprocess
import sys
import time
from contextlib import suppress

import psutil
import pytest
import requests

from playfleet.core.errors import UsageError
from playfleet.runs.checkpoints.state import BehaviorCheckpoint, Checkpoint
from playfleet.runs.checkpoints.store import CheckpointStore
from playfleet.runs.folder import RunFolder
from playfleet.runs.metrics.aggregate import Period
from playfleet.runs.metrics.sinks import SinkThread, open_sinks
from playfleet.runs.metrics.trackers import tracker
from playfleet.runs.summary import BehaviorSummary, Summary
from playfleet.settings.schema import RunSettings
from tests.engines.support import free_port


@pytest.fixture(autouse=True)
def own_environment(monkeypatch, tmp_path):
    """The trackers set variables, and neither may reach the user's files or an outside address."""
    before = dict(os.environ)
    for name in [name for name in before if name.startswith(("WANDB_", "MLFLOW_"))]:
        del os.environ[name]
    for name in ("DIR", "CACHE_DIR", "CONFIG_DIR", "DATA_DIR"):
        os.environ[f"WANDB_{name}"] = str(tmp_path)
    os.environ.update(WANDB_MODE="offline", WANDB_ERROR_REPORTING="false")
    os.environ.update(MLFLOW_DISABLE_TELEMETRY="true", NO_PROXY="127.0.0.1")
    yield
    os.environ.clear()
    os.environ.update(before)


def command(token, steps, status="finished", max_steps=20, behavior="Cat", **fleet):
    """What one `playfleet train` gives its trackers."""
    run = {"checkpoint_settings": {"run_id": "sweep/a/seed-0"}, "fleet_settings": fleet}
    settings = RunSettings.model_validate(run | {"default_settings": {"max_steps": max_steps}})
    reached = BehaviorSummary(steps=steps[-1], max_steps=max_steps, mean_return=0.5)
    summary = Summary(status=status, behaviors={behavior: reached})
    (sink,) = open_sinks(settings, token, lambda: summary)
    sink.feed(behavior, [Period(step, {"Info/coins": step / 10}, {}) for step in steps])
    sink.close()


class Flaky:
    title = "Flaky"

    def __init__(self):
        self.up, self.steps, self.connections, self.finished = False, [], 0, False

    def connect(self):
        self.connections += 1
        self.send(None)

    def send(self, point):
        if not self.up:
            raise ConnectionError("http://me:secret@tracker is down")
        self.steps += [point.step] if point else []

    def finish(self, summary):
        self.finished = True


def test_a_service_that_comes_back_gets_what_it_missed_and_is_not_hammered_meanwhile():
    sink = tracker.Tracker(service := Flaky(), lambda: None)
    with pytest.raises(ConnectionError):
        sink.write("a", 1, {})
    sink.write("a", 2, {})
    assert service.connections == 1
    service.up = True
    sink.close()
    assert (service.steps, service.finished) == ([1, 2], True)


def test_a_service_that_stays_down_is_one_warning_without_credentials(caplog):
    sink = SinkThread("Flaky", tracker.Tracker(Flaky(), lambda: None))
    sink.feed("a", [Period(step, {}, {}) for step in range(3)])
    sink.close()
    assert caplog.text.count("Training goes on") == 1
    assert "secret" not in caplog.text


@pytest.mark.parametrize(("key", "package"), [("wandb", "wandb"), ("mlflow", "mlflow-skinny")])
def test_a_missing_library_is_refused_with_the_command(key, package, monkeypatch):
    monkeypatch.setitem(sys.modules, key, None)
    with pytest.raises(UsageError, match=f"pip install {package}$"):
        command("t", [10], **{key: "somewhere"})


def test_a_run_has_its_token_before_its_first_checkpoint_and_after_a_resume(tmp_path):
    first, resumed, replacing = (CheckpointStore(RunFolder(tmp_path)) for _ in range(3))
    token = first.token_to_save
    first.save(Checkpoint({"a": BehaviorCheckpoint(1, b"state")}), (), RunSettings())
    resumed.load()
    assert resumed.token_to_save == token != replacing.token_to_save


def wandb_records(folder):
    """Read W&B's offline log. Its records are small, so each is whole or ends a block of 32 KB."""
    from wandb.proto.wandb_internal_pb2 import Record

    content, at, piece = next(folder.glob("*.wandb")).read_bytes(), 7, b""
    while at + 7 <= len(content):
        if (left := -at % 32768) in range(1, 7):
            at += left
        length, kind = int.from_bytes(content[at + 4 : at + 6], "little"), content[at + 6]
        piece, at = piece + content[at + 7 : at + 7 + length], at + 7 + length
        if kind in (1, 4):  # whole, or the last piece
            yield Record.FromString(piece)
            piece = b""


@pytest.mark.slow
def test_wandb_logs_a_resume_under_the_same_id(tmp_path, caplog):
    wandb = pytest.importorskip("wandb")
    try:
        command("abc123", [10, 20], wandb="team/game")
        time.sleep(1)  # it names its folders by the second
        command("abc123", [30], "failed", max_steps=30, wandb="team/game")
    finally:
        wandb.teardown()
    assert "Training goes on" not in caplog.text

    def values(items):
        return {i.key or i.nested_key[0]: json.loads(i.value_json) for i in items}

    commands = [list(wandb_records(each)) for each in sorted(tmp_path.glob("wandb/offline-run-*"))]
    runs = [next(r.run for r in records if r.HasField("run")) for records in commands]
    assert [(r.run_id, r.entity, r.project, r.display_name, r.run_group) for r in runs] == [
        ("abc123", "team", "game", "sweep/a/seed-0", "sweep/a")
    ] * 2
    records = [record for each in commands for record in each]
    rows = [values(r.history.item) for r in records if r.HasField("history")]
    assert [(row["Cat/step"], row["Cat/Info/coins"]) for row in rows] == [(10, 1), (20, 2), (30, 3)]
    assert [r.exit.exit_code for r in records if r.HasField("exit")] == [0, 1]
    configs = [values(r.config.update) for r in records if r.HasField("config")]
    limits = [each["default_settings"]["max_steps"] for each in configs if "debug" in each]
    assert limits == [20, 30]


MLFLOW_SERVER = os.environ.get("PYTHON_WITH_MLFLOW")


@pytest.fixture
def mlflow_server(tmp_path):
    pytest.importorskip("mlflow")
    if not MLFLOW_SERVER:
        pytest.skip("PYTHON_WITH_MLFLOW names no Python with MLflow's server")
    port, store = free_port(), f"sqlite:///{(tmp_path / 'runs.db').as_posix()}"
    flags = [f"--port={port}", "--host=127.0.0.1", "--workers=1", f"--backend-store-uri={store}"]
    server = subprocess.Popen(
        [MLFLOW_SERVER, "-m", "mlflow", "server", *flags],
        cwd=tmp_path,
        env=os.environ | {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false", "PYTHONPATH": ""},
    )
    try:
        while server.poll() is None:
            with suppress(requests.RequestException):
                if requests.get(f"http://127.0.0.1:{port}/health", timeout=60).ok:
                    break
            time.sleep(0.2)
        yield f"http://127.0.0.1:{port}"
    finally:
        with suppress(psutil.NoSuchProcess):
            for process in [*psutil.Process(server.pid).children(recursive=True), server]:
                process.kill()
        server.wait()


@pytest.mark.slow
def test_mlflow_continues_a_resumed_run_and_takes_any_name(mlflow_server, caplog):
    from mlflow import MlflowClient

    command("one", [10, 20], "interrupted", mlflow=mlflow_server)
    client = MlflowClient(mlflow_server)
    experiment = [client.get_experiment_by_name("playfleet").experiment_id]
    assert client.search_runs(experiment)[0].info.status == "KILLED"
    command("one", [30], max_steps=30, mlflow=mlflow_server)
    command("two", [10], behavior="../<script>?team=0", mlflow=mlflow_server)

    assert "Training goes on" not in caplog.text
    other, run = client.search_runs(experiment)
    history = client.get_metric_history(run.info.run_id, "Cat/Info/coins")
    assert [(each.step, each.value) for each in history] == [(10, 1), (20, 2), (30, 3)]
    assert (run.info.run_name, run.info.status) == ("sweep/a/seed-0", "FINISHED")
    assert run.data.params["default_settings.max_steps"] == "20"
    assert run.data.tags["resumed.default_settings.max_steps"] == "30"
    assert run.data.metrics["Cat/score"] == 0.5
    assert other.data.metrics["_./_script__team_0/Info/coins"] == 1


@pytest.mark.slow
def test_an_mlflow_server_that_is_down_is_a_warning(caplog):
    pytest.importorskip("mlflow")
    with socket.socket() as ours:  # bound and not listening, so it refuses
        ours.bind(("127.0.0.1", 0))
        command("one", [10, 20], mlflow=f"http://127.0.0.1:{ours.getsockname()[1]}")
    assert caplog.text.count("MLflow failed with") == 1
