"""An evaluation task: one policy on one game, with its settings. Nothing is started here."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from playfleet.core.engine import Parameters
from playfleet.core.errors import UsageError
from playfleet.engines import samples_actions
from playfleet.engines.builds.build import Build, locate
from playfleet.engines.builds.recognition import engine_for_evaluation
from playfleet.engines.support.images import keep_layouts
from playfleet.engines.support.unused_settings import refusals
from playfleet.inference.policies import EvalPolicy
from playfleet.settings.checking import ConfigDocument, check
from playfleet.settings.overrides import Override, apply
from playfleet.settings.plugins import load_class
from playfleet.settings.schema import RunSettings
from playfleet.settings.uris import without_credentials
from playfleet_cluster.resolve import apply_engine_defaults, join_own_cluster
from playfleet_cluster.training.curriculum import Curriculum

# Fixed, so that separate commands can be compared. It is far from the seeds that people train
# with, so that a policy is not measured on the levels that it has learned.
DEFAULT_SEED = 500_000

# The settings that define a run's game. The fleet's size, the ports and the seed are left out.
_GAME_KEYS: dict[str, Any] = {
    "env_settings": {"env_path", "env_args", "num_areas", "timeout_wait"},
    "engine_settings": True,
    "environment_parameters": True,
    "fleet_settings": {"engine", "transport", "side_channels", "hang_timeout", "autoreset"},
}
_ENGINE_KEYS = {"transport", "autoreset"}  # also kept for another game of the same engine


@dataclass(frozen=True)
class EvalTask:
    """One policy to play on one game, up to a number of episodes or steps."""

    policy: EvalPolicy
    env: str | None  # as it was given, without credentials; None for the Editor
    settings: RunSettings
    episodes: int | None  # of each behavior; None to stop at its max_steps
    # In a match it plays the other teams, and `episodes` counts the games of the policy's team.
    opponent: EvalPolicy | None = None
    known_build: Build | None = None  # of an earlier task with the same game

    def __post_init__(self) -> None:
        for policy in filter(None, (self.policy, self.opponent)):
            keep_layouts(self.settings, [network.spec for network in policy.networks.values()])

    @cached_property
    def build(self) -> Build:
        """The game's build. Raises UsageError if it cannot be used."""
        return self.known_build or Build(self.settings)

    @cached_property
    def parameters(self) -> Parameters:
        """The environment parameters, at the lessons that the policy has reached."""
        return Curriculum(self.settings, self.policy.lessons).parameters

    def deterministic(self, behavior: str) -> bool:
        """Whether the behavior takes its most likely action instead of sampling one."""
        wanted = self.settings.behavior(behavior).network_settings.deterministic
        return wanted and not self.policy.is_random

    def __str__(self) -> str:
        against = f" against {self.opponent.name}" if self.opponent else ""
        return f"{self.policy.name}{against} on {self.env or 'the Editor'}"


def sharing_builds(tasks: Sequence[EvalTask]) -> list[EvalTask]:
    """Give the tasks of one game the same Build, so that its files are hashed only once."""
    first: dict[tuple[str, str | None], EvalTask] = {}
    shared = []
    for task in tasks:
        game = task.settings.fleet_settings.engine, task.settings.env_settings.env_path
        shared.append(replace(task, known_build=first.setdefault(game, task).build))
    return shared


def make_task(
    policy: EvalPolicy, env: str | None, episodes: int | None, overrides: Sequence[Override]
) -> EvalTask:
    """Resolve and check the settings for playing a policy on a game.

    Without `env`, the game is set up as in the policy's run. With `env`, only the overrides apply,
    so that every policy meets the same game.
    """
    trained = policy.trained_with or RunSettings()
    # A game that does not name its behavior takes the name from here.
    data: dict[str, Any] = {
        "behaviors": {name: {} for name in trained.behaviors},
        "default_settings": {},
    }
    if env is None:
        data |= trained.model_dump(mode="json", include=_GAME_KEYS)
    else:
        as_trained = trained.fleet_settings
        engine = engine_for_evaluation(env, as_trained.engine)
        data["env_settings"] = {"env_path": env}
        data["fleet_settings"] = {"engine": engine}
        if engine == as_trained.engine:
            data["fleet_settings"] |= as_trained.model_dump(mode="json", include=_ENGINE_KEYS)
    apply(data, [Override("env_settings.seed", DEFAULT_SEED), *overrides])
    engine = check(ConfigDocument(data, "command line"), []).fleet_settings.engine
    engine_default = Override(
        "behaviors.*.network_settings.deterministic", not samples_actions(engine)
    )
    apply(data, [engine_default, *overrides])  # again, so that the user's flags win
    settings = check(ConfigDocument(data, "command line"), [])
    given, fleet = settings.env_settings, settings.fleet_settings
    apply_engine_defaults(settings)
    known_in_training = set(refusals(trained))  # a run of 0.1.0 may have some, and must play
    if reason := next((r for r in refusals(settings) if r not in known_in_training), None):
        raise UsageError(reason)
    join_own_cluster(settings)
    shown = given.env_path and without_credentials(given.env_path)
    given.env_path, given.seed = locate(settings), DEFAULT_SEED if given.seed == -1 else given.seed
    given.num_envs = min(given.num_envs, episodes or given.num_envs)
    for reference in fleet.side_channels:
        load_class(reference)
    return EvalTask(policy, shown, settings, episodes)
