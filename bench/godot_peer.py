"""godot-rl with Stable-Baselines3, set up from a playfleet config. Runs in the peer's environment.

Both take buffer_size / batch_size x num_epoch gradient steps for each buffer. The peer's
observations are not normalized, which spares it that work.
"""

import argparse
import socket
import time
from pathlib import Path

import torch
import yaml
from godot_rl.wrappers.stable_baselines_wrapper import StableBaselinesGodotEnv
from stable_baselines3 import PPO


def main() -> None:
    parser = argparse.ArgumentParser(allow_abbrev=False)
    parser.add_argument("config", type=Path)
    parser.add_argument("--env")
    parser.add_argument("--seed", type=int)
    parser.add_argument("--num-envs", type=int)
    options, _ = parser.parse_known_args()
    (behavior,) = yaml.safe_load(options.config.read_bytes())["behaviors"].values()
    tuning, network = behavior["hyperparameters"], behavior["network_settings"]

    torch.set_num_threads(1)  # more only fight the games for the cores
    torch.manual_seed(options.seed)  # PPO's own `seed` fails on this environment
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    games = StableBaselinesGodotEnv(options.env, options.num_envs, options.seed, port=port)
    PPO(
        "MultiInputPolicy",
        games,
        learning_rate=lambda left: tuning["learning_rate"] * left,
        n_steps=tuning["buffer_size"] // games.num_envs,
        batch_size=tuning["batch_size"],
        n_epochs=tuning["num_epoch"],
        gamma=behavior["reward_signals"]["extrinsic"]["gamma"],
        ent_coef=0.005,  # playfleet's default beta; lambda and the clip range are alike already
        policy_kwargs={"net_arch": [network["hidden_units"]] * network["num_layers"]},
        device="cpu",
    ).learn(behavior["max_steps"])
    games.close()
    time.sleep(0.2)  # for the games to write their ledgers


if __name__ == "__main__":
    main()
