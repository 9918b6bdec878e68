"""Games for sweeps."""

import os
import time
from pathlib import Path

import gymnasium
from gymnasium.wrappers import TransformReward


def doomed_for_one_trial():
    """The first trial to ask for a game gets none, however often it asks."""
    trial, lot = os.environ["PLAYFLEET_FLEET"], Path(os.environ["TEST_LOT"])
    with lot.open("a") as askers:
        askers.write(f"{trial}\n")
    if lot.read_text().split()[0] == trial:
        os._exit(7)
    return gymnasium.make("CartPole-v1")


def paying(prize):
    """Every episode has the return 5 x `prize`. It is slow enough to be stopped on any machine."""

    def pay(_reward):
        time.sleep(0.001)
        return prize

    return TransformReward(gymnasium.make("CartPole-v1", max_episode_steps=5), pay)
