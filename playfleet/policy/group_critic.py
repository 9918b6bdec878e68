"""POCA's model: the policy, and a critic that attends to every member of a group."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from playfleet.core.specs import BehaviorSpec
from playfleet.policy.attention import AttentionPool, embedding
from playfleet.policy.body import Encoder, memory_size
from playfleet.policy.layers import Dense, Recurrent
from playfleet.policy.models import Model, ValueHeads
from playfleet.settings.behavior import BehaviorSettings


class GroupCritic(nn.Module):
    """Estimates a group's value and a member's counterfactual baseline, by self-attention.

    `seeing` embeds a member's observation, and `doing` its observation and action.
    """

    largest: Tensor  # the most members that a group has had

    def __init__(self, spec: BehaviorSpec, settings: BehaviorSettings) -> None:
        super().__init__()
        network, units = settings.network_settings, settings.network_settings.hidden_units
        self.encoder = Encoder(spec.sensors, network)
        actions = spec.actions.continuous + sum(spec.actions.branches)
        self.seeing = embedding(self.encoder.columns, units)
        self.doing = embedding({**self.encoder.columns, "actions": actions}, units)
        self.attention = AttentionPool(units)
        self.layers = nn.ModuleList(
            Dense(units, units, math.sqrt(0.125 / units)) for _ in range(max(network.num_layers, 1))
        )
        self.recurrent = Recurrent(units, memory_size(network)) if network.memory else None
        features = self.recurrent.size if self.recurrent else units
        self.heads = ValueHeads(features + 1, settings.reward_signals)
        self.register_buffer("largest", torch.ones(()))

    def forward(
        self, normalized: Sequence[Tensor], actions: Tensor, absent: Tensor, memory: Tensor | None
    ) -> Tensor:
        """Return [row, 2, signal]: the group's value, and the baseline of its first member.

        `absent` is [row, member], and observations and actions are [row * member, ...]. The value
        sees no actions; the baseline sees all but the first member's.
        """
        encoded, _ = self.encoder(normalized)
        seeing = functional.silu(self.seeing(encoded)).unflatten(0, absent.shape)
        doing = self.doing(torch.cat([encoded, actions], 1)).unflatten(0, absent.shape)
        counterfactual = torch.cat([seeing[:, :1], functional.silu(doing[:, 1:])], 1)
        absent = absent.repeat(2, 1)
        x = self.attention(torch.cat([seeing, counterfactual]), absent)
        for layer in self.layers:
            x = functional.silu(layer(x))
        if self.recurrent is not None and memory is not None:
            x, _ = self.recurrent(x, memory.repeat(2, 1))
        group_size = 2 * (1 - absent).sum(1, keepdim=True) / self.largest - 1
        return torch.stack(self.heads(torch.cat([x, group_size], 1)).chunk(2), 1)


class GroupActorCritic(Model):
    """A policy for each agent alone, trained with a critic of the whole group."""

    def __init__(self, spec: BehaviorSpec, settings: BehaviorSettings) -> None:
        super().__init__(spec, settings)
        self.group_critic = GroupCritic(spec, settings)
