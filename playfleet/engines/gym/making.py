"""Makes the environments that `--env` names."""

import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import Any

import gymnasium
from gymnasium.vector import VectorEnv

from playfleet.core.errors import UsageError
from playfleet.engines.gym import naming
from playfleet.engines.gym.copies import EnvCopies, SingleAgentEnv
from playfleet.engines.gym.env_group import EnvGroup
from playfleet.engines.gym.env_spec import EnvSpec
from playfleet.engines.gym.rendering import Renderer, make_rendering
from playfleet.engines.gym.teams import refuse_self_play
from playfleet.engines.gym.turns import as_parallel
from playfleet.engines.gym.vector import VectorEnvGroup
from playfleet.settings.plugins import load_source

# Entry points whose vector version is known to be the same game, with next-step autoreset. Others
# need not be: Atari's shrinks and stacks its frames, and clips its rewards.
_VECTOR_EQUIVALENTS = {
    "gymnasium.envs.classic_control.cartpole:CartPoleEnv": (
        "gymnasium.envs.classic_control.cartpole:CartPoleVectorEnv"
    ),
}


def make_group(env_spec: EnvSpec) -> EnvGroup:
    """Import the user's code, and make the environments from its factory or from an id."""
    source, name = naming.split(env_spec.reference)
    sys.path.append(str(Path.cwd()))  # last, so that no file there replaces an installed module
    module = _import(source, env_spec.reference) if source else None
    if name not in gymnasium.registry and callable(factory := getattr(module, name, None)):
        return _group_of(partial(factory, **env_spec.keywords), env_spec)
    if module and name.isidentifier() and not naming.is_registered(name):
        raise UsageError(f"--env {env_spec.reference}: {source} has no function {name}.")
    if _has_vector_equivalent(name) and not (
        env_spec.keywords or env_spec.parameters or env_spec.renders
    ):
        copies = env_spec.settings.env_settings.num_areas
        return VectorEnvGroup(gymnasium.make_vec(name, copies), env_spec, "next_step")
    return _group_of(partial(gymnasium.make, name, **env_spec.keywords), env_spec)


def _import(source: str, reference: str) -> ModuleType:
    try:
        return load_source(source, reference)
    except UsageError as error:
        raise error.__cause__ or error from None  # the game's own exception is an incident


def _has_vector_equivalent(name: str) -> bool:
    """Whether `make_vec` gives the same game as `make`. A re-registered CartPole may not."""
    spec = gymnasium.registry.get(name)
    if spec is None or spec.kwargs or spec.additional_wrappers or not spec.max_episode_steps:
        return False
    return spec.vector_entry_point == _VECTOR_EQUIVALENTS.get(str(spec.entry_point), "")


def _group_of(make: Callable[[], Any], env_spec: EnvSpec) -> EnvGroup:
    if not env_spec.renders:
        return _group_with(as_parallel(make()), make, env_spec)
    first = as_parallel(make() if env_spec.keywords.get("render_mode") else make_rendering(make))
    group = _group_with(first, make, env_spec)
    group.renderer = Renderer(first)
    return group


def _group_with(first: Any, make: Callable[[], Any], env_spec: EnvSpec) -> EnvGroup:
    settings = env_spec.settings
    if isinstance(first, VectorEnv):
        return VectorEnvGroup(first, env_spec, settings.fleet_settings.autoreset)
    has_agents = hasattr(first, "possible_agents")
    if not has_agents and not isinstance(first, gymnasium.Env):
        raise UsageError(
            f"--env {env_spec.reference} gives a {type(first).__name__}. Return a gymnasium.Env, "
            "a gymnasium.vector.VectorEnv, or PettingZoo's env() or parallel_env()."
        )
    name = naming.behavior_name(env_spec.reference)
    if not has_agents:
        refuse_self_play(settings, settings.sole_behavior(name))
    envs = [first, *(as_parallel(make()) for _ in range(settings.env_settings.num_areas - 1))]
    if not has_agents:
        envs = [SingleAgentEnv(env, name) for env in envs]
    return EnvCopies(envs, env_spec)
