"""Converts a checkpoint of mlagents-learn into one of ours.

Such a file does not describe its game or settings. So those of the current run are assumed, and
checked against the tensors' shapes.
"""

import re
from collections.abc import Mapping
from typing import Any

import torch

from playfleet.core.errors import PlayfleetError
from playfleet.core.learning import InitialState
from playfleet.learning.state.format import POLICY_PREFIX, LearnerCheckpoint, first_non_finite
from playfleet.learning.state.mlagents_names import Tensors, distinct, trainer_of, translate
from playfleet.policy.graph import CLIP_RANGE
from playfleet.policy.header import Header

Content = Mapping[str, Any]

# Their optimizer -> (the modules that it trains, our optimizer, the prefix that our names omit).
_OPTIMIZERS = {
    "ppo": {"value_optimizer": (["Policy", "Optimizer:critic"], "optimizer", "model.")},
    "poca": {"adam": (["Policy", "Optimizer:critic"], "optimizer", "model.")},
    "sac": {
        "policy_optimizer": (["Policy"], "policy_optimizer", POLICY_PREFIX),
        "value_optimizer": (
            ["Optimizer:q_network", "Optimizer:value_network"],
            "critic_optimizer",
            "model.q.",
        ),
    },
}


def convert(
    content: Content, initial: InitialState, current: Header, state: Tensors
) -> tuple[LearnerCheckpoint, list[str]]:
    """Convert a loaded file for the algorithm whose header and tensors are `current` and `state`.

    Returns the checkpoint, and notices about what could not be kept.
    """
    notices = [f"{initial.source} is a checkpoint of mlagents-learn"]
    try:
        trainer, actions = trainer_of(content), _actions(content["Policy"])
        tensors = translate(content, trainer)
        steps = int(content["global_step"]["_GlobalSteps__global_step"])
        _adapt(tensors, current, state, notices)
        if initial.resume:
            _check_fit(tensors, trainer, actions, current, state, initial.source)
            steps = _unwrapped(steps, "step count", notices)
            tensors |= _moments(content, trainer, tensors, notices)
            if trainer == "sac":
                tensors["log_temperatures"] = state["log_temperatures"]
                notices += _sac_notices(state)
        elif actions[1] != list(current.spec.actions.branches):
            _drop(tensors, f"{POLICY_PREFIX}logits")  # other branches can add up to the same shape
    except (AttributeError, LookupError, RuntimeError, TypeError, ValueError) as error:
        raise PlayfleetError(
            f"{initial.source} is laid out unlike any checkpoint of mlagents-learn that playfleet "
            f"knows ({error!r}). Use another checkpoint."
        ) from error
    if name := first_non_finite(tensors):
        raise PlayfleetError(
            f"{initial.source} cannot be loaded: {name} is not finite. Copy an earlier numbered "
            ".pt file of that run over it."
        )
    counts = {"steps": max(steps, 0), "updates": 0, "columns": {}, "reuse": None}
    critics = {"trainer_type": trainer, "normalized_critics": False, "target_networks": True}
    header = current.model_copy(update=counts | critics)
    return LearnerCheckpoint(header, tensors), [
        f"{current.spec.name}: {notice}." for notice in notices
    ]


def _adapt(tensors: Tensors, current: Header, state: Tensors, notices: list[str]) -> None:
    """Rescale or derive in place the tensors that differ here, and drop unusable modules."""
    for moments in [name.removesuffix("count") for name in tensors if name.endswith(".count")]:
        what = f"count of {moments.removeprefix('model.').rstrip('.')}"
        count = _unwrapped(int(tensors[f"{moments}count"]), what, notices)
        tensors[f"{moments}count"] = torch.tensor(count)
        tensors[f"{moments}center"] = tensors[f"{moments}mean"]
        tensors[f"{moments}deviation"] = (tensors[f"{moments}squares"] / count).sqrt()

    doing, actions = tensors.get("model.group_critic.doing.weight"), current.spec.actions
    if doing is not None:  # their critic reads samples, and ours what the game was sent
        end = doing.shape[1] - sum(actions.branches)
        doing[:, end - actions.continuous : end] *= CLIP_RANGE

    if _has(state, "model.q.body."):
        _drop(tensors, "model.q.")
    for name in [name for name in tensors if name.startswith("model.q.")]:
        tensors[name.replace(".q.", ".target.", 1)] = tensors[name]

    for signal in ("curiosity", "rnd", "gail"):
        ours, theirs = (_shapes(side, f"signals.{signal}.") for side in (state, tensors))
        ours = {name: shape for name, shape in ours.items() if ".optimizer." not in name}
        if ours and theirs and ours != theirs:
            _drop(tensors, f"signals.{signal}.")
            notices.append(f"its {signal} model has another shape, so that signal starts fresh")


def _unwrapped(count: int, what: str, notices: list[str]) -> int:
    """Repair a count that overflowed ML-Agents' int32."""
    if count >= 0:
        return count
    repaired = count % 2**32
    notices.append(f"its {what} had wrapped past 2^31 to {count:,}, and is {repaired:,} again")
    return repaired


def _moments(content: Content, trainer: str, weights: Tensors, notices: list[str]) -> Tensors:
    """Convert Adam's state. Each moment takes its parameter's name, and is translated like it."""
    result: Tensors = {}
    for theirs, (keys, ours, root) in _OPTIMIZERS[trainer].items():
        shared = trainer == "ppo" and not _has(weights, "model.critic.")
        parameters = [
            (key, name, tensor)
            for key in keys[: 1 if shared else None]
            for name, tensor in distinct(content.get(key, {})).items()
            if ".normalizer." not in name
        ]
        saved = content.get(f"Optimizer:{theirs}", {}).get("state", {})
        if not saved or any(
            number >= len(parameters) or entry["exp_avg"].shape != parameters[number][2].shape
            for number, entry in saved.items()
        ):
            notices.append(f"its {theirs} holds no moments that fit, so Adam's start fresh")
            continue
        for kind, moment in (("exp_avg", "first"), ("exp_avg_sq", "second")):
            modules: dict[str, Tensors] = {key: {} for key in [*keys, "Optimizer:q_network"]}
            for number, (key, name, tensor) in enumerate(parameters):
                modules[key][name] = saved[number][kind] if number in saved else 0 * tensor
            for name, tensor in translate(modules, trainer).items():
                if name in weights:
                    result[f"{ours}.{moment}/{name.removeprefix(root).replace('.', '/')}"] = tensor
        if any(name.startswith(f"{ours}.") for name in result):
            result[f"{ours}.steps"] = torch.tensor(max(float(e["step"]) for e in saved.values()))
    return result


def _sac_notices(state: Tensors) -> list[str]:
    notices = ["it holds no entropy temperatures, so they start at init_entcoef"]
    if _has(state, "model.q.body."):
        return [*notices, "with memory or goals its critics are built otherwise, and start fresh"]
    if _has(state, "model.q.encoder."):
        notices.append("both Q networks start from its first, since here they share an encoder")
    return [*notices, "its V networks are not needed, and the targets start as copies of Q"]


def _actions(policy: Tensors) -> tuple[int, list[int]]:
    """The number of continuous actions, and the branches."""
    means = policy.get("action_model._continuous_distribution.mu.bias", ())
    return len(means), [len(t) for n, t in policy.items() if re.search(r"branches\.\d+\.bias", n)]


def _check_fit(
    tensors: Tensors,
    trainer: str,
    actions: tuple[int, list[int]],
    current: Header,
    state: Tensors,
    source: str,
) -> None:
    game = current.spec.actions
    ours = _traits(state, current.trainer_type, (game.continuous, list(game.branches)))
    theirs = _traits(tensors, trainer, actions)
    if ours == theirs:  # then name the tensors themselves
        ours, theirs = dict(_shapes(state, POLICY_PREFIX)), dict(_shapes(tensors, POLICY_PREFIX))
    changes = [
        f"{key.removeprefix(POLICY_PREFIX)} is {ours.get(key, 'absent')} here "
        f"and {theirs.get(key, 'absent')} there"
        for key in ours | theirs
        if ours.get(key) != theirs.get(key)
    ]
    if changes:
        raise PlayfleetError(
            f"{current.spec.name}: the game ({current.spec.describe()}) and the config do not fit "
            f"{source}, from mlagents-learn: {'; '.join(changes[:4])}. Use that run's build and "
            "configuration.yaml, or start a new run from its weights with --initialize-from."
        )


def _traits(tensors: Tensors, trainer: str, actions: tuple[int, list[int]]) -> dict[str, object]:
    """Infer the game and the settings from the tensors' shapes, in the config's words."""
    body = _shapes(tensors, f"{POLICY_PREFIX}body.")
    layers = [shape for name, shape in body.items() if re.search(r"body\.layers\.\d+\.w", name)]
    hyper, lstm = (
        body.get(f"{POLICY_PREFIX}body.{name}")
        for name in ("hyper.bias", "recurrent.lstm.bias_hh_l0")
    )
    return {
        "trainer_type": trainer,
        "the number of continuous actions": actions[0],
        "the list of branches": actions[1],
        "the width of the encoded observations": layers[0][1] if layers else "unknown",
        "hidden_units": (hyper or layers[0])[0],
        "num_layers": len(layers) + bool(hyper),
        "memory_size": lstm[0] // 2 if lstm else 0,
        "normalize": _has(tensors, f"{POLICY_PREFIX}normalizer."),
        "goal conditioning": bool(hyper),
        "shared_critic": _has(tensors, "model.value_heads.") and not _has(tensors, "model.critic."),
    }


def _shapes(tensors: Tensors, prefix: str) -> dict[str, list[int]]:
    return {name: list(t.shape) for name, t in tensors.items() if name.startswith(prefix)}


def _has(tensors: Tensors, prefix: str) -> bool:
    return any(name.startswith(prefix) for name in tensors)


def _drop(tensors: Tensors, prefix: str) -> None:
    for name in _shapes(tensors, prefix):
        del tensors[name]
