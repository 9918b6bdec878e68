"""Makes a behavior's spec from a session's config and networks."""

import json
import math
from typing import Any

from playfleet.core.engine import BadMessage
from playfleet.core.specs import ActionSpec, BehaviorSpec, OwnModel, SensorSpec
from playfleet.engines.unreal.config import SessionConfig
from playfleet.policy.unreal import actions, snapshot
from playfleet.settings.schema import RunSettings

DEFAULT_NAME = "Agent"
ENGINES_PER_BATCH = 4  # in each update, so that a batch is learned within about 4 updates
# Settings that our PPO has no key for, with the values at which ignoring them changes nothing.
_NEUTRAL_VALUES = {
    "WeightDecay": 0,
    "CriticWarmupIterations": 0,
    "ActionSurrogateWeight": 1,
    "ActionRegularizationWeight": 0,
    "ReturnRegularizationWeight": 0,
    "AdvantageNormalization": True,
    "TrimEpisodeStartStepNum": 0,
    "TrimEpisodeEndStepNum": 0,
    "UseMLflow": False,
    "MLflowTrackingUri": "",
    "UseTensorBoard": True,
    "SaveSnapshots": True,
}


def behavior_of(
    config: SessionConfig, networks: list[bytes], settings: RunSettings
) -> BehaviorSpec:
    """Make the spec, with the game's own training settings as defaults. Raises BadMessage."""
    schema, ppo = config.schemas.actions[0].tree, config.ppo
    _check_sizes(config, networks)
    observations, memory = config.width("observations"), config.width("memory_states")
    sizes = " + ".join(f"{len(network):,}" for network in networks)
    own = OwnModel(
        engine="unreal",
        shape=f"{observations} observations, actions {actions.describe(schema)}, "
        f"a memory of {memory}, networks of {sizes} bytes",
        batch_steps=config.buffer.max_step_num,
        networks=b"".join(networks),
        defaults=_defaults(config, settings.env_settings.num_envs),
        critic_pace=ppo.learning_rate_critic / (ppo.learning_rate_policy or 1e-4),
        notice=_iterations_notice(config) + _unused_settings_notice(config),
    )
    sensors = (
        SensorSpec("observations", (observations,)),
        SensorSpec("action modifiers", (config.width("action_modifiers"),)),
    )
    name = settings.sole_behavior(DEFAULT_NAME)
    return BehaviorSpec(name, sensors, ActionSpec(config.width("actions")), json.dumps(schema), own)


def _defaults(config: SessionConfig, engines: int) -> dict[str, Any]:
    ppo, steps = config.ppo, config.buffer.max_step_num
    minibatches = max(steps // ppo.policy_batch_size, 1)
    memory = {"sequence_length": min(ppo.policy_window, ppo.policy_batch_size)}
    return {
        "hyperparameters": {
            "batch_size": ppo.policy_batch_size,
            "buffer_size": steps * math.ceil(engines / ENGINES_PER_BATCH),
            "num_epoch": max(round(ppo.iterations_per_gather / minibatches), 1),
            "learning_rate": ppo.learning_rate_policy,
            "learning_rate_schedule": "linear" if ppo.learning_rate_decay < 1 else "constant",
            "beta": ppo.action_entropy_weight,
            "beta_schedule": "constant",
            "epsilon": ppo.epsilon_clip,
            "epsilon_schedule": "constant",
            "lambd": ppo.gae_lambda,
            "max_grad_norm": ppo.grad_norm_max if ppo.use_grad_norm_max_clipping else 0.0,
        },
        "network_settings": {"memory": memory if config.width("memory_states") else None},
        "reward_signals": {"extrinsic": {"gamma": ppo.discount_factor}},
        "time_horizon": steps,
    }


def _iterations_notice(config: SessionConfig) -> str:
    ppo, steps = config.ppo, config.buffer.max_step_num
    batches = math.ceil(ppo.iteration_num / ppo.iterations_per_gather)
    return (
        f"The game's IterationNum (Number Of Iterations) is {ppo.iteration_num:,}. It counts "
        f"gradient steps, {ppo.iterations_per_gather} for each batch of {steps:,}, so Unreal's "
        f"trainer would have stopped after {batches * steps:,} steps. Here only max_steps ends "
        "a run."
    )


def _unused_settings_notice(config: SessionConfig) -> str:
    others = config.ppo.model_extra or {}
    unused = [key for key, value in others.items() if _NEUTRAL_VALUES.get(key) != value]
    return f" Of its other PPOSettings, playfleet ignores {', '.join(unused)}." if unused else ""


def _check_sizes(config: SessionConfig, networks: list[bytes]) -> None:
    policy, critic, encoder, decoder = map(_parse, snapshot.ROLES, networks)
    try:
        widths = actions.Heads.of(config.schemas.actions[0].tree).widths
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
        raise BadMessage(f"an action schema that cannot be read: {error}.") from None
    memory, modifiers = config.width("memory_states"), config.width("action_modifiers")
    for what, found, wanted in [
        ("encoder inputs", encoder.inputs, config.width("observations")),
        ("policy inputs", policy.inputs, encoder.outputs + memory),
        ("policy outputs", policy.outputs, decoder.inputs + memory),
        ("critic inputs", critic.inputs, policy.inputs),
        ("decoder outputs", decoder.outputs, widths.parameter),
        ("action values", config.width("actions"), widths.action),
        ("action modifiers", modifiers, modifiers and widths.modifier),
    ]:
        if found != wanted:
            raise BadMessage(f"a config with {found} {what}, where the rest needs {wanted}.")


def _parse(role: str, network: bytes) -> snapshot.Network:
    try:
        return snapshot.parse(network)
    except snapshot.BadSnapshot as error:
        raise BadMessage(f"a {role} whose snapshot {error}.") from None
