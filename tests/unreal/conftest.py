import sys

import pytest
import torch

from tests.fleet.conftest import fleet  # noqa: F401

torch.set_num_threads(1)
if sys.platform != "linux":  # the stand-in opens its segments in /dev/shm
    collect_ignore = ["test_runs.py", "test_sessions.py"]


@pytest.fixture(autouse=True)
def _the_game_runs_in_this_python(monkeypatch):
    monkeypatch.setenv("STANDIN_PYTHON", sys.executable)
