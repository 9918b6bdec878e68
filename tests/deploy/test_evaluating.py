"""An evaluation that is sent from a client machine to a real Ray head."""

import json

import pytest

from tests.deploy.real_head import ADDRESS
from tests.fleet.harness import PLAYFLEET
from tests.shared import shared, standin


@pytest.mark.slow
def test_an_engine_without_a_cpu_leaves_its_share_to_the_others(head, tmp_path):
    """The head has two CPUs, and none of them is kept for a learner."""
    ball = shared("corpus/unity-models/3DBall.onnx")
    flags = ("--episodes=20", "--num-envs=3", "--no-graphics", "--address", ADDRESS)
    files = ("--out=rows.json", "--episodes-out=episodes.json")
    game = ("--env", standin("player.x86_64"))
    output = head.run(*PLAYFLEET, "eval", ball, *game, *flags, *files, expect=0)
    (row,) = json.loads((tmp_path / "rows.json").read_bytes())
    assert (row["policy"], row["episodes"], row["error"]) == (str(ball), 20, None)
    episodes = json.loads((tmp_path / "episodes.json").read_bytes())
    assert len({episode["engine"] for episode in episodes}) == 2
    assert "left to send" in output
    assert "format_version" not in output
