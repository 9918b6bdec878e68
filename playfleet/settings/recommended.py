"""The settings of `configs/ppo.yaml`, which a run with no config gets and `doctor` starts from."""

from typing import Any


def recommended_behavior() -> dict[str, Any]:
    """Return the keys as a config holds them, in a new dict that the caller may change."""
    return {
        "trainer_type": "ppo",
        "max_steps": 1_000_000,
        "time_horizon": 128,
        "summary_freq": 20_000,
        "hyperparameters": {
            "buffer_size": 512,
            "buffers_per_update": 12,
            "batch_size": 256,
            "num_epoch": 2,
            "learning_rate": 0.001,
            "learning_rate_schedule": "linear",
            "beta": 0.003,
            "epsilon": 0.2,
            "lambd": 0.95,
        },
        "network_settings": {"normalize": True, "hidden_units": 64, "num_layers": 2},
        "reward_signals": {"extrinsic": {"gamma": 0.995, "strength": 1.0}},
    }
