"""The stand-in Schola game, through the real command."""

import sys
from pathlib import Path

import numpy as np
import pytest
import yaml

from playfleet.policy.graph import open_session

STANDIN = Path(__file__).parents[1] / "engines" / "schola_standin.py"
TUNINGS = {
    "ppo": {"buffer_size": 512, "learning_rate": 0.01},
    "sac": {"steps_per_update": 16, "learning_rate": 0.01, "init_entcoef": 0.05},
}


@pytest.mark.parametrize("trainer", ["ppo", pytest.param("sac", marks=pytest.mark.slow)])
def test_two_behaviors_end_at_their_limits_through_a_kill_and_the_model_plays(fleet, trainer):
    defaults = {
        "trainer_type": trainer,
        "summary_freq": 500,
        "hyperparameters": {"batch_size": 128, **TUNINGS[trainer]},
        "network_settings": {"hidden_units": 16, "num_layers": 1},
        "reward_signals": {"extrinsic": {"gamma": 0.5}},
    }
    limits = {"Scout": {"max_steps": 12_001}, "Tank": {"max_steps": 1003}}
    config = fleet.folder / "config.yaml"
    config.write_text(yaml.safe_dump({"default_settings": defaults, "behaviors": limits}))
    (order := fleet.folder / "die").touch()
    fleet.launch(
        *("train", config, "--engine=schola", "--run-id=run", "--seed=1"),
        *(
            "--env",
            sys.executable,
            "--env-args",
            STANDIN,
            "--environments=8",
            f"--die_once={order}",
        ),
    )
    fleet.wait()

    assert fleet.incidents == ["engine_crash"]
    assert (fleet.steps("Scout"), fleet.steps("Tank")) == (12_001, 1003)
    assert fleet.summary["behaviors"]["Scout"]["mean_return"] > 1.7
    model = open_session((fleet.run / "Scout.onnx").read_bytes())
    assert model.run(["action"], {"obs": np.arange(3)})[0].tolist() == [0, 1, 2]
