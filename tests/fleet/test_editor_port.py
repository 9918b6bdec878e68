"""Every command that waits for an editor names the port, also where there is no terminal."""

import pytest

from tests.engines.support import free_port
from tests.fleet.test_evaluation import save_a_run


@pytest.mark.slow
@pytest.mark.parametrize("line", ["train", "eval saved --episodes=1", "doctor --editor"])
def test_the_port_is_in_the_plain_output(fleet, line):
    save_a_run(fleet.folder / "saved")
    fleet.launch(*line.split(), f"--base-port={(port := free_port())}")
    fleet.until(lambda: "Press Play" in fleet.output)
    assert f"It must use port {port}." in fleet.output
