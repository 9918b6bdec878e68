"""The suite's tasks, with their targets and the published results."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml

from bench.trial import ROOT

BALL = "ball"  # the stand-in Unity player's; any other game is made by `games.make`
PPO, SAC = "configs/ppo.yaml", "configs/sac.yaml"
BALL_PPO, BALL_SAC = (f"tests/standin/configs/ball_{name}.yaml" for name in ("ppo", "sac"))


@dataclass(frozen=True)
class Task:
    game: str
    config: str  # relative to a checkout
    steps: int
    reward_scale: float = 1.0
    memory: bool = False
    engines: int = 1
    agents: int = 8  # in each engine
    step_ms: int = 0  # that `ball` takes for an exchange
    ends_at: float | None = None  # the run stops once an engine's last 12 episodes average this
    is_held: bool = False  # it is solved early, and must stay so
    published: dict[str, dict[int, float]] = field(default_factory=dict)  # returns, by steps

    def behavior(self, checkout: Path = ROOT) -> dict[str, Any]:
        """The config's settings, changed only in `max_steps` and `memory`."""
        config = yaml.safe_load((checkout / self.config).read_bytes())
        settings = config.get("default_settings") or next(iter(config["behaviors"].values()))
        if self.memory:
            settings["network_settings"]["memory"] = {"sequence_length": 64, "memory_size": 128}
        return settings | {"max_steps": self.steps}


# From the raw curves in thu-ml/tianshou (examples/mujoco) and dojeon-ai/SimbaV2 (results).
_CHEETAH_PPO = {"Tianshou PPO": {92_000: 910, 246_000: 3000, 307_000: 3927}}
_HOPPER_PPO = {"Tianshou PPO": {92_000: 369, 307_000: 884}}
_CHEETAH_SAC = {
    "Tianshou SAC": {15_000: 1814, 25_000: 3000, 50_000: 4747},
    "CrossQ": {18_000: 3000, 50_000: 6345},
}
_HOPPER_SAC = {"CrossQ": {34_000: 2000}}

TASKS = {
    "cheetah": Task("HalfCheetah-v4", PPO, 300_000, published=_CHEETAH_PPO),
    "hopper": Task("Hopper-v4", PPO, 300_000, published=_HOPPER_PPO),
    "lander": Task("LunarLander-v3", PPO, 150_000),
    "lander-x0.01": Task("LunarLander-v3", PPO, 150_000, reward_scale=0.01),
    "lander-x100": Task("LunarLander-v3", PPO, 150_000, reward_scale=100),
    "doorkey": Task("MiniGrid-DoorKey-5x5-v0", PPO, 100_000),
    "breakout": Task("MinAtar/Breakout-v1", PPO, 300_000),
    "repeat": Task("popgym-RepeatPreviousEasy-v0", PPO, 150_000, memory=True),
    "cartpole": Task("CartPole-v1", PPO, 300_000, is_held=True),
    "cheetah-sac": Task("HalfCheetah-v4", SAC, 50_000, published=_CHEETAH_SAC),
    "hopper-sac": Task("Hopper-v4", SAC, 50_000, published=_HOPPER_SAC),
    "ball-ppo": Task(BALL, BALL_PPO, 500_000, agents=12, ends_at=95),
    "ball-sac": Task(BALL, BALL_SAC, 400_000, agents=12, is_held=True),
    "ball-20ms": Task(BALL, SAC, 300_000, agents=12, step_ms=20, ends_at=95),
    "ball-16-engines": Task(BALL, PPO, 1_000_000, engines=16, agents=12, ends_at=95),
    "ball-500-agents": Task(BALL, PPO, 2_000_000, agents=500, ends_at=95),
    "ball-16-engines-sac": Task(BALL, SAC, 500_000, engines=16, agents=12, ends_at=95),
    "ball-500-agents-sac": Task(BALL, SAC, 1_000_000, agents=500, ends_at=95),
}
