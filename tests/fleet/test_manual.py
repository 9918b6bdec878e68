"""The manual's commands that need no game of the reader's, run as they are written."""

import shutil
from contextlib import closing

import pytest

from playfleet.engines.support.display import VirtualDisplay, has_xvfb
from tests.docs.pages import ROOT, commands


@pytest.fixture
def screen(tmp_path):
    """For `playfleet watch`."""
    if not has_xvfb():
        pytest.skip("Xvfb is not installed")
    with closing(VirtualDisplay(tmp_path / "display.log", (800, 600))):
        yield


@pytest.mark.slow
@pytest.mark.parametrize("page", ["README.md", "docs/gym.md", "docs/godot.md"])
def test_the_examples_run_word_for_word(fleet, screen, page):
    if "godot" in page and not shutil.which("godot3-server"):
        pytest.skip("godot3-server is not installed")
    shutil.copytree(ROOT / "examples", fleet.folder / "examples")
    ran, results = 0, fleet.folder / "results"
    for arguments in commands(ROOT / page):
        if arguments[1].startswith("examples/") or (results / arguments[1]).is_dir():
            fleet.launch(*arguments)
            fleet.wait()
            ran += 1
    assert ran
    assert list(results.glob("*/*.onnx"))
