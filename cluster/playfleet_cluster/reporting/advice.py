"""Finds what limits a run's speed, and which setting would help. Pure."""

from collections.abc import Mapping
from enum import Enum

from playfleet.engines import engine_kind
from playfleet.runs.summary import Summary
from playfleet.settings.behavior import TRAINERS, BehaviorSettings
from playfleet.settings.schema import RunSettings

MIN_WAITING_SHARE = 0.2  # of the workers' time
MAX_IDLE_LEARNER_SHARE = 0.35  # of its time; below it, twice the reuse would still not fill it


class Bottleneck(Enum):
    """The part of the fleet that limits a run's speed."""

    GAME = "The game"
    ACTING = "Acting"
    LEARNER = "The learner"
    BOTH = "Neither the game nor the learner alone"
    NETWORK = "The network"

    @property
    def verdict(self) -> str:
        """The sentence that names this part as the bottleneck."""
        return f"{self.value} is the bottleneck."


def bottleneck(shares: Mapping[str, float]) -> Bottleneck:
    """Find the bottleneck from the shares of time that `TimeMeter.shares` gives.

    If the workers hardly wait, their own largest share is the limit. If they do wait, the learner
    is, unless it computes too little to explain the wait, which leaves the network.
    """
    waiting, learner_idle = shares["waiting"], 1 - shares["learning"]
    if waiting <= min(learner_idle, max(shares["game"], shares["acting"])):
        return Bottleneck.GAME if shares["game"] >= shares["acting"] else Bottleneck.ACTING
    receiving = shares.get("receiving", 0.0)
    if shares["learning"] - receiving < max(receiving, waiting / 2):
        return Bottleneck.NETWORK
    return Bottleneck.BOTH if waiting < MIN_WAITING_SHARE else Bottleneck.LEARNER


def advise(summary: Summary, settings: RunSettings, cores: int) -> str:
    """Name the bottleneck and a setting that would help, in one line. `cores` counts local ones."""
    if not summary.time_shares:
        return ""
    limit = bottleneck(summary.time_shares)
    if limit is Bottleneck.NETWORK and settings.fleet_settings.reproducible:
        return (
            f"{Bottleneck.GAME.verdict} Each round waits for the slowest: leave out --reproducible."
        )
    if limit is Bottleneck.BOTH:
        return f"{limit.verdict} Both are always busy, so speeding up only one gains little."
    if limit is Bottleneck.LEARNER:
        return f"{limit.verdict} {_for_the_learner(summary, settings)}"
    if limit is Bottleneck.NETWORK:
        return f"{limit.verdict} {_for_the_network(settings, cores)}"
    sentences = [limit.verdict, _for_the_workers(limit, settings, cores)]
    if limit is Bottleneck.GAME and summary.time_shares["learning"] < MAX_IDLE_LEARNER_SHARE:
        sentences += _for_fewer_steps(settings)
    return " ".join(sentences)


def _behaviors(settings: RunSettings) -> list[BehaviorSettings]:
    configured = filter(None, [*settings.behaviors.values(), settings.default_settings])
    return list(configured) or [BehaviorSettings()]


def _for_fewer_steps(settings: RunSettings) -> list[str]:
    """Say how an idle learner could learn more from each step, if it can."""
    behaviors, remedies = _behaviors(settings), []
    has_sac = not engine_kind(settings.fleet_settings.engine).runs_policy
    if has_sac and any(each.trainer_type == "ppo" and not each.self_play for each in behaviors):
        remedies.append("SAC (configs/sac.yaml)")
    tunings = (each.hyperparameters for each in behaviors if each.trainer_type in TRAINERS)
    remedies += sorted({f"{each.reuse_key}: auto" for each in tunings if each.reuse is not None})
    if not remedies:
        return []
    return [f"The learner is mostly idle, so {' or '.join(remedies)} may need fewer steps."]


def _for_the_learner(summary: Summary, settings: RunSettings) -> str:
    if not settings.fleet_settings.max_lag:
        return "Set max_lag to 1, so that the games play while it learns."
    remedy = "Raise batch_size or lower num_epoch"
    if any(behavior.trainer_type == "sac" for behavior in _behaviors(settings)):
        remedy = "Raise steps_per_update"
    if summary.device == "cpu":
        remedy += ", or try a GPU (--torch-device cuda)"
    return f"{remedy}; more engines will not help."


def _for_the_network(settings: RunSettings, cores: int) -> str:
    if not settings.fleet_settings.address and settings.env_settings.num_envs >= cores:
        return f"Ray's messages wait for one of the {cores} cores: lower --num-envs."
    lag = settings.fleet_settings.max_lag + 1
    return f"Raise max_lag to {lag}, so that the games play while steps and weights travel."


def _for_the_workers(limit: Bottleneck, settings: RunSettings, cores: int) -> str:
    env, fleet = settings.env_settings, settings.fleet_settings
    if not env.env_path:
        return "Make a build, and run several with --env and --num-envs."
    if fleet.address:
        return f"Raise --num-envs from {env.num_envs}, as far as the cluster has room."
    if env.num_envs < cores:
        return f"Raise --num-envs from {env.num_envs}: this machine has {cores} cores."
    if limit is Bottleneck.ACTING:
        return "Lower hidden_units, or give each engine more agents (--num-areas)."
    if engine_kind(fleet.engine).renders and not settings.engine_settings.no_graphics:
        return "Add --no-graphics if no agent has a camera, or more machines with --address."
    return "Raise --num-envs if the games leave cores idle, or add machines with --address."
