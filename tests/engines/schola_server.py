"""Serves Gymnasium environments with the test server of the Schola checkout in $SCHOLA_REPOSITORY.

Usage: schola_server.py ENVIRONMENT COPIES -ScholaPort=N
"""

import os
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import grpc
import gymnasium
from gymnasium import spaces


class Echo(gymnasium.Env):
    """It sees its last action, in which there is every kind of space."""

    observation_space = action_space = spaces.Dict(
        box=spaces.Box(10, 20, (2, 2)),
        discrete=spaces.Discrete(3),
        flags=spaces.MultiBinary(2),
        several=spaces.MultiDiscrete([2, 3]),
    )

    def reset(self, *, seed=None, options=None):
        return self.observation_space.sample(), {}

    def step(self, action):
        return action, 1.0, False, False, {}


def main(name, copies, *flags):
    checkout = Path(os.environ["SCHOLA_REPOSITORY"])
    sys.dont_write_bytecode = True
    sys.path[:0] = [str(checkout / "Resources" / "python"), str(checkout / "Test" / "envs")]
    import gym_server
    from schola.generated.GymConnector_pb2_grpc import add_GymServiceServicer_to_server

    make = Echo if name == "echo" else partial(gymnasium.make, name, max_episode_steps=20)
    servicer = gym_server.VecGymToGymServiceServicer([make] * int(copies))
    if int(copies) == 1:
        servicer = gym_server.GymToGymServiceServicer(make)
    server = grpc.server(ThreadPoolExecutor(1))
    add_GymServiceServicer_to_server(servicer, server)
    (port,) = [flag.partition("=")[2] for flag in flags if flag.startswith("-ScholaPort=")]
    server.add_insecure_port(f"127.0.0.1:{port}")
    server.start()
    server.wait_for_termination()


if __name__ == "__main__":
    main(*sys.argv[1:])
