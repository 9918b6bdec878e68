"""A real Ray cluster of three hosts, launched by `ray up`, with hosts that fail in mid-run."""

import filecmp
import json
import os
import re
import secrets
import shutil
import subprocess
import sys
import time
from pathlib import Path

import pytest

from tests.shared import shared, standin

pytestmark = [pytest.mark.hosts, pytest.mark.timeout(600)]

LAUNCHER = Path(__file__).parents[2] / "configs" / "ray" / "launch.py"
LIMIT = 20011
SCRAPE = """
import pathlib, ray, requests
ray.init("auto")
port = next(n["MetricsExportPort"] for n in ray.nodes() if n["NodeManagerHostname"] == "head")
token = (pathlib.Path.home() / ".ray" / "auth_token").read_text().strip()
headers = {"Authorization": f"Bearer {token}"}
print(requests.get(f"http://head:{port}/metrics", headers=headers).text)
"""


class Hosts:
    def __init__(self, fleet):
        self.fleet, self.folder = fleet, Path(f"/tmp/hosts-{secrets.token_hex(4)}")
        self._env = {**os.environ, "TEST_CLUSTER_DIR": str(self.folder)}
        self._env["PATH"] = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
        self._tool = shared("tools/test-cluster")
        fleet.run = self.folder / "head" / "home" / "results" / "run"

    def do(self, *arguments):
        command = [self._tool, *map(str, arguments)]
        return subprocess.run(command, env=self._env, capture_output=True, text=True)

    def submit(self, *command):
        self.fleet.follow([self._tool, "exec", "client", *command], self._env)

    def arguments(self, build):
        ledgers = self.folder / "my" / "ledgers"  # a different folder on each host
        game = ("--env-args", "--ledger", ledgers, "--step-ms", 60)
        return ("--run-id=run", "--num-envs=4", f"--env={build}", *game)

    def ledgers(self, host):
        return [json.loads(p.read_bytes()) for p in (self.folder / host).glob("ledgers/*.json")]

    def until_both_workers_play(self):
        def playing():
            states = [engine["state"] for engine in self.fleet.summary["engines"]]
            played = [any(each["exchanges"] for each in self.ledgers(f"worker{n}")) for n in (1, 2)]
            return states == ["playing"] * 4 and all(played) and self.fleet.steps() > 2000

        self.fleet.until(playing)

    def assert_survived(self, struck_at):
        fleet = self.fleet
        assert fleet.process.wait(400) == 0, fleet.output
        assert (fleet.summary["status"], fleet.steps()) == ("finished", LIMIT)
        assert set(fleet.incidents) == {"worker_lost"}
        assert "from worker2" in fleet.summary["incidents"][0]["message"]  # before Ray noticed
        print(f"noticed after {fleet.summary['incidents'][0]['time'] - struck_at:.1f} s")
        fleet.assert_books_agree()
        assert len(re.findall("Copying the build .* to worker1", fleet.output)) == 1
        assert len(list(self.folder.glob("worker1/home/.cache/playfleet/builds/*"))) == 1
        for index in range(4):
            assert "Stand-in" in (fleet.run / "run_logs" / f"Player-{index}.log").read_text()
        assert (fleet.run / "3DBall.onnx").exists()


@pytest.fixture
def hosts(fleet):
    made = Hosts(fleet)
    try:
        done = made.do("up", 2)
        if "needs root" in done.stderr or "is missing" in done.stderr:
            pytest.skip(done.stderr.strip())
        assert done.returncode == 0, done.stderr
        yield made
    finally:
        made.do("down")


def build_without_run_bits(folder):
    shutil.copytree(standin(), folder / "build")
    (folder / "build" / "player.x86_64").chmod(0o644)


def test_ray_job_submit_outlives_a_host_that_is_powered_off(fleet, hosts):
    build_without_run_bits(fleet.folder)
    config = fleet.config(LIMIT).name
    job = ("ray", "job", "submit", "--address=http://head:8265", "--working-dir=.", "--")
    hosts.submit(*job, "playfleet", "train", config, *hosts.arguments("build/player"))
    hosts.until_both_workers_play()

    def metrics():
        shown = hosts.do("exec", "head", "python", "-c", SCRAPE).stdout
        steps = re.search(r'playfleet_steps\{.*behavior="3DBall".*\} (\S+)', shown)
        return shown if steps and float(steps[1]) > 0 else None  # Ray exports every 10 s

    shown = fleet.until(metrics)
    assert "playfleet_policy_lag{" in shown
    assert "playfleet_steps_per_second{" in shown
    assert re.search(r'playfleet_restarts\{.*part="worker".*\} 0', shown)

    struck_at = time.time()
    assert hosts.do("kill", "worker2").returncode == 0
    hosts.assert_survived(struck_at)


def test_ray_submit_outlives_a_host_that_is_unplugged_and_comes_back(fleet, hosts):
    home = hosts.folder / "head" / "home"
    build_without_run_bits(home)
    shutil.copy(fleet.config(LIMIT), home)
    submit = ("ray", "submit", hosts.folder / "cluster.yaml", LAUNCHER, "--", "config.yaml")
    hosts.submit(*submit, *hosts.arguments("build/player"))
    hosts.until_both_workers_play()

    struck_at = time.time()
    assert hosts.do("link", "worker2", "down").returncode == 0
    fleet.until(lambda: fleet.incidents)
    fleet.until_steps(fleet.steps() + 2000)
    assert hosts.do("link", "worker2", "up").returncode == 0
    hosts.assert_survived(struck_at)

    greedy = ("--set=fleet_settings.engine_gpus=1", "--timeout-wait=1", "--force")
    hosts.submit(*submit, *greedy, *hosts.arguments("build/player"))
    assert fleet.process.wait(200) == 1
    assert "An engine needs a node with 1 CPU, 1 GPU" in fleet.output


def test_a_build_of_over_4_gib_goes_from_a_client_to_every_node(fleet, hosts):
    """It needs 18 GB of disk."""
    build_without_run_bits(fleet.folder)
    assets = fleet.folder / "build" / "assets.pak"
    with assets.open("wb") as file:
        for gibibytes in range(5):  # the holes between cost nothing here, and little to upload
            file.seek(gibibytes * 2**30)
            file.write(secrets.token_bytes(1000))
    train = ("playfleet", "train", fleet.config(LIMIT).name, "--address=http://head:8265")
    hosts.submit(*train, *hosts.arguments("build/player"))
    assert fleet.process.wait(500) == 0, fleet.output

    assert (fleet.steps(), fleet.incidents) == (LIMIT, [])
    copies = [*hosts.folder.glob("worker?/home/.cache/playfleet/builds/*/assets.pak")]
    assert len(copies) == 2
    assert all(filecmp.cmp(assets, copy, shallow=False) for copy in copies)
