"""A real Ray head with its Jobs API, on a network of its own."""

import json
import os
import secrets
import signal
import subprocess
import sys
import time
from contextlib import closing, contextmanager
from pathlib import Path

import psutil
import pytest

from tests.deploy.manifests import needs
from tests.fleet.harness import PATIENCE
from tests.shared import shared

ADDRESS = "http://127.0.0.1:8265"
RAY_START = (
    "ray start --head --block --object-store-memory=100000000 "
    "--node-ip-address=127.0.0.1 --disable-usage-stats"
)


def until(condition, explain):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline, explain()
        time.sleep(0.2)


class Head:
    """It has its own network and process table, where everything ends with the first process."""

    def __init__(self, folder, flags, variables):
        self.folder, self.token = folder, secrets.token_hex(32)
        self._environment = {
            "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
            "PYTHONPATH": os.pathsep.join(  # this checkout, whichever is installed
                str(Path(__file__).parents[2] / folder) for folder in ("", "cluster", "actors")
            ),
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
        script = f'export RAY_TMPDIR="$HOME" TMPDIR="$HOME"; {RAY_START} {flags}; true'
        with self._log.open("wb") as log:
            self._process = subprocess.Popen(
                [shared("tools/loopback-only"), *apart, script],
                env=self._environment | variables,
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

    def processes(self):
        return self._first_process().children(recursive=True)

    def close(self):
        for client in self._clients:
            client.kill()
            client.wait()
        if self._process.poll() is None:
            self._first_process().kill()
        self._process.wait()

    def _first_process(self):
        return psutil.Process(self._process.pid).children()[0].children()[0]


@contextmanager
def real_head(folder, flags="--num-cpus=2", **variables):
    needs("ip", "unshare", "nsenter")
    pytest.importorskip("aiohttp_cors", reason="a head needs the `cluster` extra")
    if os.geteuid():
        pytest.skip("a private network for the head needs root")
    with closing(Head(folder, flags, variables)) as head:
        head.await_start()
        yield head


def summary_of(run):
    path = run / "summary.json"
    return json.loads(path.read_bytes()) if path.exists() else {"behaviors": {}, "engines": []}


def steps_in(run):
    return summary_of(run)["behaviors"].get("3DBall", {}).get("steps", 0)
