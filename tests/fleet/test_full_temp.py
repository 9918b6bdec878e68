"""A small /dev/shm and a temporary folder that fills up, both really mounted."""

import json
import os
import shutil
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from tests.fleet.harness import PLAYFLEET

CAMERA = """
import gymnasium, numpy as np
class Camera(gymnasium.Env):
    action_space = gymnasium.spaces.Discrete(2)
    def __init__(self, size=40):
        self.observation_space = gymnasium.spaces.Box(0, 1, (size * size,), np.float32)
    def reset(self, seed=None, options=None):
        self.left = 20
        return self.observation_space.low, {}
    def step(self, action):
        self.left -= 1
        return self.observation_space.low + 0.5, float(action), not self.left, False, {}
"""
TRAIN = ("train", "config.yaml", "--run-id=run", "--env=camera.py:Camera")
# The mounts are the command's own, so nothing else on this machine sees them.
MOUNTS = "mount -t tmpfs -o size=1m shm /dev/shm && mount -t tmpfs -o size=$0 temp $TMPDIR"


@pytest.fixture
def start(fleet):
    if not shutil.which("unshare") or subprocess.call(["unshare", "--mount", "true"]):
        pytest.skip("needs the right to mount")
    (fleet.folder / "camera.py").write_text(CAMERA)

    def start(command, size="260m"):
        prefix = ["unshare", "--mount", "sh", "-c", f'{MOUNTS} && exec "$@"', size]
        fleet.follow([*prefix, *command], os.environ | {"TMPDIR": "/mnt"})

    return start


def temp_of(fleet):
    return Path(f"/proc/{fleet.process.pid}/root/mnt")


def fill(fleet):
    temp = temp_of(fleet)
    assert list(temp.glob("pf-*/session_*")), "Ray's folder is elsewhere"
    with suppress(OSError), (temp / "filler").open("wb", buffering=0) as filler:
        while True:
            filler.write(bytes(2**20))
    assert shutil.disk_usage(temp).free == 0


def test_a_run_goes_on_to_its_limit_if_its_steps_fit_the_reserved_store(fleet, start):
    fleet.config(30_000, "Camera")
    start([*PLAYFLEET, *TRAIN])
    fleet.until_steps(1, "Camera")
    fill(fleet)
    assert fleet.steps("Camera") < 30_000
    assert "ERROR" not in fleet.wait()
    assert (fleet.steps("Camera"), fleet.incidents) == (30_000, [])


@pytest.mark.slow
def test_a_run_whose_steps_need_the_disk_ends_saved_and_with_a_sentence(fleet, start):
    fleet.config(10**9, "Camera", hyperparameters={"batch_size": 256, "buffer_size": 2048})
    start([*PLAYFLEET, *TRAIN, "--env-args", "size=100"])  # 80 MB in a buffer
    fleet.until_steps(5000, "Camera")
    fill(fleet)
    while fleet.process.poll() is None:  # Ray frees the files of steps that have been learned
        with suppress(OSError), (temp_of(fleet) / "filler").open("ab", buffering=0) as filler:
            filler.write(bytes(2**24))
        time.sleep(0.05)
    last = fleet.wait(1).splitlines()[-1]
    assert last.startswith("playfleet: /mnt is full") and "--resume" in last
    assert fleet.summary["status"] == "failed"
    assert (fleet.run / "Camera.onnx").exists() and fleet.steps("Camera") >= 2048


@pytest.mark.slow
def test_a_folder_that_is_full_from_the_start_is_passed_over(fleet, start):
    fleet.config(2000, "Camera")
    start([*PLAYFLEET, *TRAIN], size="64k")
    fleet.wait()
    assert fleet.steps("Camera") == 2000


@pytest.mark.slow
def test_a_sweep_and_an_evaluation_from_python_outlast_a_full_folder(fleet, start):
    fleet.config(20_000, "Camera")
    fleet.run = fleet.folder / "results" / "sweep" / "beta=0.1" / "seed-0"
    sweep = "grid={'beta': [0.1, 0.2]}, seeds=1, parallel=1"
    sweep += ", settings={'env_settings.env_path': 'camera.py:Camera'}"
    script = "import json, playfleet; json.dump(playfleet.{}, open('rows.json', 'w'))"
    start([sys.executable, "-c", script.format(f"sweep('config.yaml', {sweep})")], size="500m")
    fleet.until_steps(1, "Camera")
    fill(fleet)
    fleet.wait()
    rows = json.loads((fleet.folder / "rows.json").read_bytes())
    assert [row["steps"] for row in rows] == [20_000, 20_000]

    start([sys.executable, "-c", script.format("evaluate('sweep/*/seed-0', episodes=1000)")])
    fleet.until(lambda: "(1 of 2)" in fleet.output)
    fill(fleet)
    fleet.wait()
    rows = json.loads((fleet.folder / "rows.json").read_bytes())
    assert [row["episodes"] for row in rows] == [1000, 1000]


@pytest.mark.slow
def test_what_a_game_prints_inside_its_worker_is_bounded(fleet):
    chatty = CAMERA.replace("self.left -= 1", "self.left -= 1; print('x' * 50_000)")
    (fleet.folder / "camera.py").write_text(chatty)
    fleet.config(10**9, "Camera")
    fleet.launch(*TRAIN, "--set=fleet_settings.in_process=true")
    fleet.until_steps(10_000, "Camera")  # 500 MB
    worker = psutil.Process(fleet.summary["engines"][0]["worker_pid"])
    worker.suspend()
    (folder,) = {Path(file.path).parent for file in worker.open_files() if "worker-" in file.path}
    assert sum(path.stat().st_size for path in folder.glob("worker-*")) < 150 * 2**20
