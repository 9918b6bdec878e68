"""Settings that a game with Learning Agents cannot train with, and why."""

from collections.abc import Iterator

from playfleet.core.errors import UsageError
from playfleet.settings.behavior import BehaviorSettings
from playfleet.settings.schema import RunSettings
from playfleet.system import SYSTEM


def check(settings: RunSettings) -> None:
    """Raise UsageError for the first setting that Learning Agents cannot train with."""
    if reason := next(_reasons(settings), None):
        raise UsageError(f"Unreal's Learning Agents {reason}")


def _reasons(settings: RunSettings) -> Iterator[str]:
    for behavior in filter(None, [*settings.behaviors.values(), settings.default_settings]):
        yield from _of_behavior(behavior)
    if settings.environment_parameters:
        yield "takes no environment_parameters from a trainer. Remove them, and set the game's."
    if settings.fleet_settings.side_channels:
        yield "has no side channels. Remove side_channels."
    if settings.fleet_settings.reproducible:
        yield "takes no seed from a trainer, so no run can be repeated. Leave out --reproducible."
    if settings.fleet_settings.transport == "shm" and SYSTEM == "macOS":
        yield "names shared memory otherwise on macOS. Use a socket node and --transport socket."


def _of_behavior(behavior: BehaviorSettings) -> Iterator[str]:
    if behavior.trainer_type == "sac":
        yield (
            "cannot train with SAC: the engine samples actions itself, from a plain Gaussian that "
            "it does not squash, and its critic has no input for an action. Use trainer_type ppo, "
            "or build the game with Schola."
        )
    if behavior.trainer_type != "ppo":
        yield f"brings networks for PPO, not for {behavior.trainer_type}. Use trainer_type ppo."
    if others := sorted(behavior.reward_signals.keys() - {"extrinsic"}):
        yield f"has a critic with one output, for the game's own reward. Remove {others[0]}."
    if behavior.self_play:
        yield "plays all agents with one policy. Remove self_play."
    if behavior.behavioral_cloning:
        yield "has no recordings that playfleet reads. Remove behavioral_cloning."
