"""Maps the tensor names of a mlagents-learn checkpoint to those of our algorithms."""

import re
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence

import torch
from torch import Tensor

Tensors = dict[str, Tensor]
Modules = Mapping[str, Tensors]  # the file's state dicts, by their keys
_Rules = Sequence[tuple[str, str | Callable[[re.Match[str]], str]]]

_WITHIN_BODY: _Rules = [  # each is applied in turn
    (r"processors\.(\d+)\.normalizer\.", r"normalizer.sensors.\1."),
    (r"normalization_steps$", "count"),
    (r"running_mean$", "mean"),
    (r"running_variance$", "squares"),
    (r"processors\.", "encoder.sensors."),
    (r"(conv_layers|sequential)\.", "convolutions."),
    (r"(convolutions\.\d+)\.layers\.1\.", r"\1.first."),
    (r"(convolutions\.\d+)\.layers\.3\.", r"\1.second."),
    (r"dense\.0\.", "dense."),
    (r"self_ent_encoder\.seq_layers\.0\.", ""),
    (r"x_self_encoder\.seq_layers\.0\.", "encoder.own."),
    (r"rsa\.", "encoder.attention."),
    (r"fc_(q|k|v)\.", lambda m: {"q": "query.", "k": "key.", "v": "value."}[m[1]]),
    (r"fc_out\.", "out."),
    (r"_body_endoder\.layers\.\d+\.hypernet\.5\.", "hyper.generator."),
    (r"_body_endoder\.layers\.\d+\.hypernet\.(0|2)\.", lambda m: f"hyper.hidden.{_half(m[1])}."),
    (r"_body_endoder\.layers\.\d+\.hypernet\.bias", "hyper.bias"),
    # Their layers are numbered together with the activations between them.
    (r"(_body_endoder|linear_encoder)\.(seq_)?layers\.(\d+)", lambda m: f"layers.{_half(m[3])}"),
    (r"lstm\.lstm\.", "recurrent.lstm."),
]

_VALUE_HEADS = r"value_heads\.value_heads\."
_BODY = r"network_body\.(?!normalizer)"

# Their prefix -> ours. The first match counts, and a tensor without a match is not needed.
_PLACES: dict[str, dict[str, str]] = {
    "Policy": {
        _BODY: "model.policy.body.",
        r"network_body\.": "model.policy.",
        r"action_model\._continuous_distribution\.mu": "model.policy.mean",
        r"action_model\._continuous_distribution\.log_sigma": "model.policy.log_std",
        r"action_model\._discrete_distribution\.branches\.\d+": "model.policy.logits",
        _VALUE_HEADS: "model.value_heads.",
    },
    "ppo critic": {_BODY: "model.critic.", _VALUE_HEADS: "model.value_heads."},
    "poca critic": {
        r"network_body\._current_max_agents": "model.group_critic.largest",
        r"network_body\.obs_encoder": "model.group_critic.seeing",
        r"network_body\.obs_action_encoder": "model.group_critic.doing",
        r"network_body\.self_attn": "model.group_critic.attention",
        _BODY: "model.group_critic.",
        _VALUE_HEADS: "model.group_critic.heads.",
    },
    "q1": {rf"q1_network\.{_BODY}": "", rf"q1_network\.{_VALUE_HEADS}": "heads."},
    "q2": {rf"q2_network\.{_BODY}": "", rf"q2_network\.{_VALUE_HEADS}": "heads."},
    "Module:Curiosity": {
        r"_state_encoder\.normalizer": "signals.curiosity.normalizer",
        r"_state_encoder": "signals.curiosity.body",
        r"inverse_model_action_encoding\.0\.seq_layers\.0": "signals.curiosity.inverse_hidden",
        r"(continuous|discrete)_action_prediction": "signals.curiosity.inverse_out",
        r"forward_model_next_state_prediction\.0\.seq_layers\.0": (
            "signals.curiosity.forward_hidden"
        ),
        r"forward_model_next_state_prediction\.1": "signals.curiosity.forward_out",
    },
    "Module:RND-pred": {r"_encoder\.(?!normalizer)": "signals.rnd.predictor."},
    "Module:RND-target": {
        r"_encoder\.normalizer": "signals.rnd.normalizer",
        r"_encoder": "signals.rnd.target",
    },
    "Module:GAIL": {
        r"encoder\.normalizer": "signals.gail.normalizer",
        r"encoder": "signals.gail.body",
        r"_z_mu_layer": "signals.gail.bottleneck.mean",
        r"_z_sigma": "signals.gail.bottleneck.deviation",
        r"_beta": "signals.gail.bottleneck.beta",
        r"_estimator\.0": "signals.gail.head",
    },
}


def trainer_of(modules: Modules) -> str:
    """Tell the `trainer_type` from the optimizers that the file holds."""
    if "Optimizer:q_network" in modules:
        return "sac"
    return "poca" if "Optimizer:adam" in modules else "ppo"


def distinct(state: Tensors) -> Tensors:
    """Return a state dict in its own order, without the duplicate of each sensor's encoder."""
    return {name.replace("observation_encoder.", ""): tensor for name, tensor in state.items()}


def translate(modules: Modules, trainer: str) -> Tensors:
    """Rename the tensors that we use, and drop the rest. Their shapes are not checked."""
    tensors: Tensors = {}
    for key in modules.keys() & _PLACES.keys():
        tensors |= _renamed(modules[key], key)
    if trainer == "sac":
        tensors |= _twins(modules["Optimizer:q_network"])
    elif "model.value_heads" not in " ".join(tensors):  # a shared critic only repeats the actor
        tensors |= _renamed(modules.get("Optimizer:critic", {}), f"{trainer} critic")
    return tensors


def _renamed(state: Tensors, kind: str) -> Tensors:
    """Rename one state dict. Tensors that get the same name, such as branches, are joined."""
    parts = defaultdict(list)
    for name, tensor in distinct(state).items():
        if f"{name.removesuffix('bias')}hypernet.0.bias" in state:
            name = name.replace(".bias", ".hypernet.bias")
        for pattern, replacement in _WITHIN_BODY:
            name = re.sub(pattern, replacement, name)
        for prefix, place in _PLACES[kind].items():
            if found := re.match(prefix, name):
                parts[place + name[found.end() :]].append(tensor)
                break
    return {name: torch.cat(part) if len(part) > 1 else part[0] for name, part in parts.items()}


def _twins(state: Tensors) -> Tensors:
    """Stack both Q networks. Ours share an encoder, so if it has weights, both start from Q1."""
    first, second = _renamed(state, "q1"), _renamed(state, "q2")
    encoder = {name: first.pop(name) for name in list(first) if name.startswith("encoder.")}
    if encoder:  # equal twins would get equal gradients, and never diverge
        second = {name: t * (1 + 0.01 * torch.randn_like(t)) for name, t in first.items()}
    stacked = {
        name: torch.stack([torch.atleast_2d(twin[name]) for twin in (first, second)])
        for name in first
    }
    return {f"model.q.{name}": tensor for name, tensor in (encoder | stacked).items()}


def _half(number: str) -> int:
    return int(number) // 2
