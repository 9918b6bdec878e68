"""Stable-Baselines3, with godot-rl for Godot, set up from a playfleet config and command line.

It runs in the peer's environment. Both trainers take the same number of gradient steps. The peer's
observations are not normalized, which spares it that work.
"""

import argparse
import socket
import time
from functools import partial
from pathlib import Path

import gym_games
import torch
import yaml
from stable_baselines3 import PPO, SAC
from stable_baselines3.common.vec_env import DummyVecEnv


def main() -> None:
    parser = argparse.ArgumentParser(allow_abbrev=False)
    parser.add_argument("config", type=Path)
    parser.add_argument("--env")
    parser.add_argument("--engine")
    parser.add_argument("--seed", type=int)
    parser.add_argument("--num-envs", type=int, default=1)
    parser.add_argument("--tuned", action="store_true", help="use RL Baselines3 Zoo's settings")
    parser.add_argument("--env-args", nargs=argparse.REMAINDER)
    options, _ = parser.parse_known_args()
    config = yaml.safe_load(options.config.read_bytes())
    (behavior,) = config["behaviors"].values()

    torch.manual_seed(options.seed)  # the algorithms' own `seed` fails on godot-rl
    if options.engine == "godot":
        games, policy = godot(options), "MultiInputPolicy"
    else:
        keywords = dict(argument.split("=") for argument in options.env_args)
        make = partial(gym_games.single, **keywords)
        games, policy = DummyVecEnv([make] * config["env_settings"]["num_areas"]), "MlpPolicy"
        games.seed(options.seed)
    soft = behavior["trainer_type"] == "sac"
    if not soft:
        torch.set_num_threads(1)  # its small networks are faster so, and leave a core to the game
    settings = ZOO[soft] if options.tuned else (sac if soft else ppo)(behavior, games.num_envs)
    (SAC if soft else PPO)(policy, games, device="cpu", **settings).learn(behavior["max_steps"])
    games.close()
    time.sleep(0.2)  # for the games to write their ledgers


# RL Baselines3 Zoo's published settings (MIT licence): PPO on CartPole-v1, SAC on Pendulum-v1.
ZOO = {
    False: {
        **{"n_steps": 32, "batch_size": 256, "n_epochs": 20, "gae_lambda": 0.8, "gamma": 0.98},
        **{"learning_rate": lambda left: 1e-3 * left, "clip_range": lambda left: 0.2 * left},
    },
    True: {"learning_rate": 1e-3},
}


def godot(options: argparse.Namespace):
    from godot_rl.wrappers.stable_baselines_wrapper import StableBaselinesGodotEnv

    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    return StableBaselinesGodotEnv(options.env, options.num_envs, options.seed, port=port)


def common(behavior: dict) -> dict:
    network = behavior["network_settings"]
    return {
        "batch_size": behavior["hyperparameters"]["batch_size"],
        "gamma": behavior["reward_signals"]["extrinsic"]["gamma"],
        "policy_kwargs": {"net_arch": [network["hidden_units"]] * network["num_layers"]},
    }


def ppo(behavior: dict, agents: int) -> dict:
    tuning = behavior["hyperparameters"]
    return common(behavior) | {
        "learning_rate": lambda left: tuning["learning_rate"] * left,
        "n_steps": tuning["buffer_size"] // agents,
        "n_epochs": tuning["num_epoch"],
        "ent_coef": tuning.get("beta", 0.005),
        "gae_lambda": tuning.get("lambd", 0.95),
    }


def sac(behavior: dict, agents: int) -> dict:
    tuning = behavior["hyperparameters"]
    return common(behavior) | {
        "learning_rate": tuning["learning_rate"],
        "learning_starts": tuning["batch_size"],
        "gradient_steps": round(agents / tuning["steps_per_update"]),
    }


if __name__ == "__main__":
    main()
