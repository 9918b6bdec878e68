"""The tutorial, followed as a reader would: its commands word for word, and its one edit."""

import re
import shlex
import shutil
import sys

import pytest

from tests.docs.pages import ROOT


@pytest.mark.slow
def test_the_tutorial_leads_from_a_finding_to_three_opponents(fleet):
    for folder in ("configs", "examples/tutorial"):
        shutil.copytree(ROOT / folder, fleet.folder / folder)
    page, outputs = (ROOT / "docs/tutorial.md").read_text(encoding="utf-8"), []
    for kind, block in re.findall(r"```(sh|diff)\n(.*?)\n```", page, re.DOTALL):
        if kind == "diff":
            game = fleet.folder / "examples/tutorial/coins.py"
            wrong, right = (line[1:] for line in block.splitlines())
            game.write_text(game.read_text(encoding="utf-8").replace(wrong, right), "utf-8")
            continue
        program, *arguments = shlex.split(block)
        if program == "playfleet":
            fleet.launch(*arguments)
        else:
            fleet.follow([sys.executable, *arguments])
        outputs.append(fleet.wait())

    doctor, broken, fixed, _, match, _, played = outputs
    assert "never changed at index 1" in doctor
    assert re.search(r"Finding: .*at index 1, has been 0", broken)
    assert "Finding" not in fixed
    assert (fleet.folder / "coins.gif").read_bytes().startswith(b"GIF")
    assert "coins is the strongest" in match
    easy, _, hard = map(float, re.findall(r"takes ([\d.]+) coins", played))
    assert easy < hard
