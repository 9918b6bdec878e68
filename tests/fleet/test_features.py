"""SAC, reward signals and old runs, through the whole fleet."""

import pytest
import torch

from tests.fleet.harness import kill
from tests.learning.test_mlagents import GAUSSIAN, HEAD, LAYERS, adam, layers, to_bytes


@pytest.mark.slow
def test_heavy_sac_with_curiosity_hangs_no_engine_and_outlives_its_learner(fleet):
    hyperparameters = {"batch_size": 2048, "steps_per_update": 1, "save_replay_buffer": True}
    keys = {
        "trainer_type": "sac",
        "threaded": True,
        "time_horizon": 4096,
        "hyperparameters": hyperparameters,
        "reward_signals": {"extrinsic": {}, "curiosity": {"network_settings": {"hidden_units": 8}}},
    }
    output = fleet.train(fleet.config(2400, **keys), "--hang-timeout=2", engines=2)
    assert (fleet.steps(), fleet.incidents) == (2400, [])
    assert "The learner is the bottleneck" in output
    assert any(row["tag"] == "Losses/Curiosity Forward Loss" for row in fleet.table("metrics"))

    fleet.start(fleet.config(4000, **keys), "--resume", engines=2)
    fleet.until_steps(2500)
    assert "replay buffer is empty" not in fleet.output
    kill(fleet.summary["learner_pid"])
    assert "replay buffer is empty" not in fleet.wait()
    assert (fleet.steps(), fleet.incidents) == (4000, ["learner_lost"])
    fleet.assert_clean_actions("3DBall?team=0")
    fleet.assert_books_agree()


def test_a_wrapped_run_of_mlagents_learn_is_resumed_and_its_files_are_kept(fleet):
    policy = {"version_number": torch.tensor([3.0]), **layers({"0": (16, 8)}, LAYERS)}
    policy |= {f"{GAUSSIAN}log_sigma": torch.zeros(1, 2), **layers({f"{GAUSSIAN}mu": (2, 16)})}
    critic = layers({"0": (16, 8)}, LAYERS) | layers({HEAD: (1, 16)})
    state = {
        "Policy": policy,
        "global_step": {"_GlobalSteps__global_step": torch.tensor([-(2**31) + 5])},
        "Optimizer:critic": critic,
        "Optimizer:value_optimizer": adam(policy, critic),
    }
    theirs = {
        "3DBall/checkpoint.pt": to_bytes(state),
        "3DBall/3DBall-9.onnx": b"an old model",
        "3DBall/events.out.tfevents.1.host": b"old events",
        "run_logs/training_status.json": b'{"size": {"lesson_num": 1}, "metadata": {}}',
    }
    replaced = {"3DBall.onnx": b"their model", "configuration.yaml": b"their: settings"}
    for name, content in (theirs | replaced).items():
        (fleet.run / name).parent.mkdir(parents=True, exist_ok=True)
        (fleet.run / name).write_bytes(content)

    network = {"hidden_units": 16, "num_layers": 1}
    first = {
        "name": "a",
        "value": 1,
        "completion_criteria": {"behavior": "3DBall", "threshold": 999},
    }
    top = {"environment_parameters": {"size": {"curriculum": [first, {"name": "b", "value": 2}]}}}
    config = fleet.config(2**31 + 2005, top=top, network_settings=network, keep_checkpoints=1)
    output = fleet.train(config, "--resume")

    assert "wrapped" in output
    assert fleet.ledgers()[0]["parameters"] == {"size": 2}
    assert fleet.steps() == 2**31 + 2005
    assert 2000 <= fleet.tallies()[0]["actions"] <= 2036
    assert {name: (fleet.run / name).read_bytes() for name in theirs} == theirs
    assert {name: (fleet.run / "mlagents" / name).read_bytes() for name in replaced} == replaced
