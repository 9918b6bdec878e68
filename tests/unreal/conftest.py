import sys

import pytest
import torch

from tests.fleet.conftest import fleet  # noqa: F401

torch.set_num_threads(1)


@pytest.fixture(autouse=True)
def _the_game_runs_in_this_python(monkeypatch):
    monkeypatch.setenv("STANDIN_PYTHON", sys.executable)
