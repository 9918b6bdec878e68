"""The process that holds a local Ray."""

import os
import secrets
import subprocess
import sys

from playfleet_cluster.runtime.local_head import RUN_TAG_VARIABLE

STUCK = """
import sys, time
from playfleet_cluster.runtime import local_head
local_head._start_ray = lambda *_: (print("starting", flush=True), time.sleep(600))
local_head.main(*sys.argv[1:])
"""


def test_it_ends_with_a_driver_that_is_killed_while_ray_starts(tmp_path):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    tagged = os.environ | {RUN_TAG_VARIABLE: secrets.token_hex(8)}
    with subprocess.Popen([sys.executable, "-c", "input()"], **pipes) as driver:
        command = [sys.executable, "-c", STUCK, tmp_path, str(driver.pid)]
        head = subprocess.Popen(command, env=tagged, **pipes)
        assert head.stdout.readline().strip() == b"starting"
        driver.kill()
    with head:
        try:
            assert head.wait(30) != 0
        finally:
            head.kill()
