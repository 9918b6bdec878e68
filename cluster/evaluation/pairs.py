"""Each policy with each game, and the settings under which they meet. Nothing is started here."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from cluster.builds import Build, locate
from cluster.cli.config import join_own_cluster, suit_engine
from cluster.evaluation.policies import Policy
from playfleet.engines.images import keep_layouts
from playfleet.engines.recognition import recognize
from playfleet.settings.checking import Config, check
from playfleet.settings.overrides import Override, apply
from playfleet.settings.plugins import load_class
from playfleet.settings.schema import RunSettings
from playfleet.settings.uris import without_credentials

SEED = 0  # not drawn, so that separate commands can be compared too

# What makes up a run's game. Its fleet, ports and seed are not a part of it.
_GAME: dict[str, Any] = {
    "env_settings": {"env_path", "env_args", "num_areas", "timeout_wait"},
    "engine_settings": True,
    "environment_parameters": True,
    "fleet_settings": {"engine", "transport", "side_channels", "hang_timeout", "autoreset"},
}


@dataclass(frozen=True)
class Pair:
    policy: Policy
    env: str | None  # as it was given, without credentials; None for the Editor
    settings: RunSettings
    episodes: int | None  # of each behavior; None to stop at its max_steps

    def __post_init__(self) -> None:
        keep_layouts(self.settings, [network.spec for network in self.policy.networks.values()])

    @cached_property
    def build(self) -> Build:
        return Build(self.settings)

    def __str__(self) -> str:
        return f"{self.policy.name} on {self.env or 'the Editor'}"


def pair_up(
    policy: Policy, env: str | None, episodes: int | None, overrides: Sequence[Override]
) -> Pair:
    """Without `env`, the game is as the run had it. With one, it is the same for every policy."""
    trained = policy.trained_with or RunSettings()
    # A game that does not name its behavior takes the name from here.
    data: dict[str, Any] = {
        "behaviors": {name: {} for name in trained.behaviors},
        "default_settings": {},
    }
    if env is None:
        data |= trained.model_dump(mode="json", include=_GAME)
    else:
        engine, as_trained = recognize(env), trained.fleet_settings
        if engine is None or (engine, as_trained.engine) == ("unreal", "schola"):
            engine = as_trained.engine
        data["env_settings"] = {"env_path": env}
        data["fleet_settings"] = {"engine": engine, "transport": as_trained.transport}
    sampled = Override("behaviors.*.network_settings.deterministic", False)
    apply(data, [Override("env_settings.seed", SEED), sampled, *overrides])
    settings = check(Config(data, "command line"), [])
    given, fleet = settings.env_settings, settings.fleet_settings
    suit_engine(settings)
    join_own_cluster(settings)
    shown = given.env_path and without_credentials(given.env_path)
    given.env_path, given.seed = locate(settings), max(given.seed, SEED)
    given.num_envs = min(given.num_envs, episodes or given.num_envs)
    for reference in fleet.side_channels:
        load_class(reference)
    return Pair(policy, shown, settings, episodes)
