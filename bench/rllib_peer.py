"""RLlib's PPO, set up from a playfleet config and command line. It runs in the peer's environment.

It samples and learns in one process, which on few cores is its fastest arrangement.
"""

import argparse
from pathlib import Path

import gym_games
import torch
import yaml
from ray.rllib.algorithms.ppo import PPOConfig
from ray.tune import register_env


def main() -> None:
    parser = argparse.ArgumentParser(allow_abbrev=False)
    parser.add_argument("config", type=Path)
    parser.add_argument("--seed", type=int)
    parser.add_argument("--env-args", nargs=argparse.REMAINDER)
    options, _ = parser.parse_known_args()
    config = yaml.safe_load(options.config.read_bytes())
    (behavior,) = config["behaviors"].values()
    tuning, network = behavior["hyperparameters"], behavior["network_settings"]
    keywords = dict(argument.split("=") for argument in options.env_args)
    register_env("counted", lambda _: gym_games.single(**keywords))

    torch.set_num_threads(1)
    layers = [network["hidden_units"]] * network["num_layers"]
    algorithm = (
        PPOConfig()
        .environment("counted")
        .env_runners(num_env_runners=0, num_envs_per_env_runner=int(keywords["copies"]))
        .rl_module(model_config={"fcnet_hiddens": layers, "vf_share_layers": False})
        .training(
            train_batch_size_per_learner=tuning["buffer_size"],
            minibatch_size=tuning["batch_size"],
            num_epochs=tuning["num_epoch"],
            lr=[[0, tuning["learning_rate"]], [behavior["max_steps"], 0.0]],
            entropy_coeff=tuning["beta"],
            lambda_=tuning["lambd"],
            gamma=behavior["reward_signals"]["extrinsic"]["gamma"],
            clip_param=0.2,
            use_kl_loss=False,
            vf_clip_param=float("inf"),
        )
        .debugging(seed=options.seed)
        .build_algo()
    )
    for _ in range(behavior["max_steps"] // tuning["buffer_size"]):
        algorithm.train()
    algorithm.stop()


if __name__ == "__main__":
    main()
