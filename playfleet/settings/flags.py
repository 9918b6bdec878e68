"""The flags that stand for keys of the config, on the command line and as keywords in Python.

The schema checks their values.
"""

from typing import NamedTuple


class Flag(NamedTuple):
    """A flag, the dotted config key that it sets, and its line in `--help`."""

    name: str
    value: str | None  # the value's name in the help; None for a switch
    key: str
    help: str


_RUN, _ENV, _ENGINE = "checkpoint_settings", "env_settings", "engine_settings"

# fmt: off
GROUPS = {
    "the run": [
        Flag("--run-id", "ID", f"{_RUN}.run_id", "names the run and its folder (default: ppo)"),
        Flag("--results-dir", "DIR", f"{_RUN}.results_dir", "holds the runs (default: results)"),
        Flag("--address", "RAY", "fleet_settings.address",
             "train on a cluster: auto, HOST:6379, or http://HOST:8265 to submit a job"),
        Flag("--resume", None, f"{_RUN}.resume", "continue the run"),
        Flag("--auto-resume", None, f"{_RUN}.auto_resume", "continue the run, or start it"),
        Flag("--force", None, f"{_RUN}.force", "replace the run if it exists"),
        Flag("--initialize-from", "ID", f"{_RUN}.initialize_from",
             "start from a run's weights; ID@best for its best"),
        Flag("--inference", None, f"{_RUN}.inference", "act without learning, up to the limit"),
        Flag("--reproducible", None, "fleet_settings.reproducible",
             "make the weights independent of the processes' timing"),
        Flag("--max-steps", "N", "behaviors.*.max_steps", "the step limit of every behavior"),
        Flag("--score", "STATISTIC", "fleet_settings.score",
             "judge policies by this, such as is_success (default: the return, or the ELO)"),
        Flag("--target-return", "X", "fleet_settings.target_return",
             "end sooner, once every behavior's score has reached this"),
        Flag("--time-limit", "TIME", "fleet_settings.time_limit",
             "end sooner, after this long in all: seconds, or like 90m or 8h"),
        Flag("--seed", "N", f"{_ENV}.seed", "seeds the games and the learner"),
        Flag("--torch-device", "DEVICE", "torch_settings.device", "cpu, cuda, cuda:1, ..."),
        Flag("--deterministic", None, "behaviors.*.network_settings.deterministic",
             "take the most likely action, in training too"),
        Flag("--wandb", "PROJECT", "fleet_settings.wandb", "log to Weights & Biases too"),
        Flag("--mlflow", "URI", "fleet_settings.mlflow", "log to this MLflow server too"),
    ],
    "the games": [
        Flag("--env", "PATH", f"{_ENV}.env_path", "the built game; without it, the Editor"),
        Flag("--num-envs", "N", f"{_ENV}.num_envs", "games to run at once (default: 1)"),
        Flag("--num-areas", "N", f"{_ENV}.num_areas", "training areas in each game"),
        Flag("--base-port", "PORT", f"{_ENV}.base_port", "fix the ports (default: free ones)"),
        Flag("--engine", "NAME", "fleet_settings.engine",
             "unity, unreal, schola, godot or gym (default: what the build shows)"),
        Flag("--transport", "KIND", "fleet_settings.transport",
             "socket or shm, for Unreal's Learning Agents (default: socket)"),
        Flag("--no-graphics", None, f"{_ENGINE}.no_graphics", "render nothing"),
        Flag("--no-graphics-monitor", None, f"{_ENGINE}.no_graphics_monitor",
             "render in the first game only"),
        Flag("--width", "N", f"{_ENGINE}.width", "of the game's window"),
        Flag("--height", "N", f"{_ENGINE}.height", "of the game's window"),
        Flag("--quality-level", "N", f"{_ENGINE}.quality_level", "the game's quality level"),
        Flag("--time-scale", "X", f"{_ENGINE}.time_scale", "game seconds for each real second"),
        Flag("--target-frame-rate", "N", f"{_ENGINE}.target_frame_rate", "the frame rate limit"),
        Flag("--capture-frame-rate", "N", f"{_ENGINE}.capture_frame_rate",
             "frames in a game second"),
    ],
    "failures": [
        Flag("--timeout-wait", "SECONDS", f"{_ENV}.timeout_wait",
             "how long a game may take to start (default: 60)"),
        Flag("--hang-timeout", "SECONDS", "fleet_settings.hang_timeout",
             "restart a game that is silent this long (default: --timeout-wait)"),
        Flag("--max-lifetime-restarts", "N", f"{_ENV}.max_lifetime_restarts",
             "for each engine; -1 for no limit (default: 10)"),
        Flag("--restarts-rate-limit-n", "N", f"{_ENV}.restarts_rate_limit_n",
             "for each engine within the period; -1 for no limit (default: 1)"),
        Flag("--restarts-rate-limit-period-s", "SECONDS", f"{_ENV}.restarts_rate_limit_period_s",
             "that period (default: 60)"),
    ],
}
# fmt: on

FLAGS = {flag.name: flag for group in GROUPS.values() for flag in group}

DEPRECATED = {
    "--load": "--load is the old name of --resume.",
    "--train": "--train has no effect: training is the default.",
    "--torch": "--torch has no effect: PyTorch is always used.",
    "--tensorflow": "--tensorflow has no effect: PyTorch is always used.",
}
