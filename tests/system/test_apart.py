"""The Python API's own process, and the ways in which its caller stops it."""

import os
import subprocess
import sys

import pytest

WORK = """
import pathlib, time
def wait():
    try:
        pathlib.Path("begun").touch()
        for _ in range(600):
            time.sleep(0.1)
    except KeyboardInterrupt:
        time.sleep(0.5)
        pathlib.Path("saved").touch()
"""
NOTEBOOK = """
import _thread, pathlib, signal, threading, time, work
from playfleet_cluster.subprocess_call import in_subprocess
signal.signal(signal.SIGINT, signal.default_int_handler)  # as a kernel does; a shell may ignore it
def press_stop():
    while not pathlib.Path("begun").exists():
        time.sleep(0.05)
    _thread.interrupt_main()
threading.Thread(target=press_stop).start()
try:
    in_subprocess(work.wait)()
except KeyboardInterrupt:
    print("saved first:", pathlib.Path("saved").exists())
"""


@pytest.fixture
def places(tmp_path):
    (tmp_path / "work.py").write_text(WORK)
    (temp := tmp_path / "temp").mkdir()
    yield {"cwd": tmp_path, "env": os.environ | {"TMPDIR": str(temp)}}
    assert not list(temp.iterdir())


def test_a_notebooks_interrupt_stops_the_work_and_waits_while_it_saves(places):
    said = subprocess.check_output([sys.executable, "-c", NOTEBOOK], timeout=50, **places)
    assert said.strip() == b"saved first: True"
