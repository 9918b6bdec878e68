"""A console that blocks, and memory that is too small, against whole runs."""

import os
import signal
import subprocess
import time

import pytest

from tests.fleet.harness import PATIENCE, PLAYFLEET
from tests.shared import standin


@pytest.mark.parametrize("pipe", ["unread", pytest.param("closed", marks=pytest.mark.slow)])
def test_training_saving_and_signals_go_on_whatever_happens_to_the_console(fleet, pipe):
    import fcntl

    reading, writing = os.pipe()
    fcntl.fcntl(writing, fcntl.F_SETPIPE_SZ, 4096)
    config = fleet.config(10**9, summary_freq=20)
    command = [*PLAYFLEET, "train", config, "--run-id=run", "--env", standin("player.x86_64")]
    process = fleet.spawn(command, stdout=writing, stderr=subprocess.STDOUT)
    os.close(writing)
    with os.fdopen(reading, "rb") as console:
        if pipe == "closed":
            console.close()
        deadline = time.monotonic() + PATIENCE
        while fleet.steps() < 6000:  # 300 lines, where the pipe holds about 40
            assert process.poll() is None
            assert time.monotonic() < deadline
            time.sleep(0.1)
        process.send_signal(signal.SIGTERM)
        assert process.wait(PATIENCE) == 143
    assert (fleet.run / "3DBall" / f"3DBall-{fleet.steps()}.onnx").exists()
    fleet.assert_books_agree()


@pytest.mark.slow
def test_a_buffer_that_cannot_fit_is_refused_before_it_fills(fleet):
    config = fleet.config(10**12, hyperparameters={"buffer_size": 2 * 10**9})
    last_line = fleet.train(config, game=("--obs-size", 4000), expect=1).splitlines()[-1]
    assert "2,000,000,000 steps" in last_line
    assert "Lower buffer_size" in last_line
    assert fleet.steps() == 0


def test_a_starting_point_that_is_junk_or_huge_is_refused_before_anything_starts(fleet):
    (fleet.folder / "junk.pt").write_bytes(b"junk" * 1000)
    with (fleet.folder / "huge.pt").open("wb") as file:
        file.truncate(8 * 2**30)
    for name, cause in [("junk.pt", "another kind of file"), ("huge.pt", "8.0 GB")]:
        assert cause in fleet.train(fleet.config(100, init_path=name), expect=2)
    assert not fleet.run.parent.exists()


@pytest.mark.slow
def test_a_resume_with_another_image_encoder_is_refused_before_a_game_starts(fleet):
    game = ("--game", "grid", "--camera")
    fleet.train(fleet.config(200, "Grid"), game=game)
    other = "--set=behaviors.Grid.network_settings.vis_encode_type=resnet"
    output = fleet.train(fleet.config(400, "Grid"), other, "--resume", game=game, expect=2)
    assert "vis_encode_type: simple -> resnet" in output
    assert len(fleet.ledgers()) == 1
