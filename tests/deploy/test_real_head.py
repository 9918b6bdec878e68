"""One run on a real Ray head with its Jobs API: begun from a desk, and finished by the RayJob."""

import json
import os
import secrets
import shlex
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest
import yaml

from tests.deploy.manifests import needs, only, rendered
from tests.fleet.harness import PATIENCE, SMALL
from tests.shared import shared, standin

ADDRESS = "http://127.0.0.1:8265"
RAY_START = (
    "ray start --head --block --num-cpus=2 --object-store-memory=100000000 "
    "--node-ip-address=127.0.0.1 --disable-usage-stats"
)


def until(condition, explain):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline, explain()
        time.sleep(0.2)


class Head:
    """It has its own network and process table, where everything ends with the first process."""

    def __init__(self, folder):
        self.folder, self.token = folder, secrets.token_hex(32)
        self._environment = {
            "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
            "HOME": str(folder),
            "STANDIN_PYTHON": sys.executable,
            "RAY_AUTH_MODE": "token",
            "RAY_AUTH_TOKEN": self.token,
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_worker_niceness": "0",
        }
        self._log = folder / "head.txt"
        self._clients = []
        apart = ["unshare", "--pid", "--fork", "--kill-child", "--mount-proc", "bash", "-c"]
        script = f'export RAY_TMPDIR="$HOME" TMPDIR="$HOME"; {RAY_START}; true'
        with self._log.open("wb") as log:
            self._process = subprocess.Popen(
                [shared("tools/loopback-only"), *apart, script],
                env=self._environment,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )

    def await_start(self):
        until(
            lambda: self._process.poll() or "Ray runtime started" in self._log.read_text(),
            self._log.read_text,
        )
        assert self._process.poll() is None, self._log.read_text()

    def start(self, output, *command, **variables):
        """A client that shares only the head's network."""
        with output.open("wb") as log:
            client = subprocess.Popen(
                ["nsenter", "--net", f"--target={self._first_process().pid}", *map(str, command)],
                cwd=self.folder,
                env=self._environment | variables,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
            )
        self._clients.append(client)
        return client

    def run(self, *command, expect, **variables):
        output = self.folder / "output.txt"
        code = self.start(output, *command, **variables).wait(PATIENCE)
        assert code == expect, output.read_text()
        return output.read_text()

    def close(self):
        for client in self._clients:
            client.kill()
            client.wait()
        if self._process.poll() is None:
            self._first_process().kill()
        self._process.wait()

    def _first_process(self):
        return psutil.Process(self._process.pid).children()[0].children()[0]


@pytest.fixture
def head(tmp_path):
    needs("ip", "unshare", "nsenter", "kubectl")
    pytest.importorskip("aiohttp_cors", reason="a head needs the `cluster` extra")
    if os.geteuid():
        pytest.skip("a private network for the head needs root")
    head = Head(tmp_path)
    try:
        head.await_start()
        yield head
    finally:
        head.close()


def write_config(folder, config, max_steps):
    config["default_settings"] = {**SMALL, "max_steps": max_steps}
    config["env_settings"] |= {"num_envs": 1, "env_path": str(standin("player.x86_64"))}
    (folder / "config").mkdir(exist_ok=True)
    (folder / "config" / "config.yaml").write_text(yaml.safe_dump(config))


def steps_in(run):
    path = run / "summary.json"
    behaviors = json.loads(path.read_bytes())["behaviors"] if path.exists() else {}
    return behaviors.get("3DBall", {}).get("steps", 0)


@pytest.mark.slow
def test_a_run_is_sent_from_a_desk_stopped_and_finished_by_the_rayjobs_entry_command(
    head, tmp_path
):
    objects = rendered("overlays/job")
    config = yaml.safe_load(only(objects, "ConfigMap")["data"]["config.yaml"])
    write_config(tmp_path, config, max_steps=10**9)
    build = shutil.copytree(standin(), tmp_path / "Linux Build")
    (build / "player.x86_64").chmod(0o644)  # as if made on Windows
    (build / ".gitignore").write_text("*\n")
    volume, copies = tmp_path / "volume", tmp_path / "results" / "run"
    train = [sys.executable, "-m", "cluster", "train", "config/config.yaml", "--run-id=run"]
    train += [f"--address={ADDRESS}", f"--results-dir={volume}", "--env", build / "player.x86_64"]
    train += ["--set=fleet_settings.ship_build=true"]

    assert "RAY_AUTH_TOKEN" in head.run(*train, expect=1, RAY_AUTH_TOKEN="")

    output = tmp_path / "desk.txt"
    desk = head.start(output, *train)
    until(lambda: desk.poll() is not None or steps_in(volume / "run"), output.read_text)
    desk.send_signal(signal.SIGINT)
    assert desk.wait(PATIENCE) == 130, output.read_text()
    assert "playfleet: STOPPED (exit code 143)" in output.read_text()
    stopped_at = steps_in(copies)
    assert stopped_at == steps_in(volume / "run") > 0
    assert (copies / "3DBall.onnx").read_bytes() == (volume / "run" / "3DBall.onnx").read_bytes()

    write_config(tmp_path, config, max_steps=stopped_at + 777)
    entrypoint = only(objects, "RayJob")["spec"]["entrypoint"]
    entrypoint = entrypoint.replace(" /config/", f" {tmp_path}/config/")  # the pod's two mounts
    entrypoint = entrypoint.replace("=/results", f"={volume}")
    submit = ["ray", "job", "submit", f"--address={ADDRESS}", "--", *shlex.split(entrypoint)]
    assert f"resumes at step {stopped_at} " in head.run(*submit, expect=0)
    assert steps_in(volume / "run") == stopped_at + 777
    resolved = yaml.safe_load((volume / "run" / "configuration.yaml").read_bytes())
    assert resolved["fleet_settings"]["address"] == "auto"
