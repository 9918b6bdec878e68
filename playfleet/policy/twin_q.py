"""SAC's model: the policy, two Q networks that run as one batched product, and their targets."""

import copy
import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from playfleet.core.specs import BehaviorSpec
from playfleet.policy import torch_compat
from playfleet.policy.body import Body, Encoder, is_conditioned
from playfleet.policy.layers import TwinDense
from playfleet.policy.models import Model
from playfleet.settings.behavior import BehaviorSettings


class TwinQ(nn.Module):
    """Two Q networks that share an encoder, or with an LSTM or goals a whole body."""

    def __init__(self, spec: BehaviorSpec, settings: BehaviorSettings) -> None:
        super().__init__()
        network, units = settings.network_settings, settings.network_settings.hidden_units
        self.body: Body | None = None
        if network.memory or is_conditioned(spec.sensors, network):
            self.body = Body(spec.sensors, network)
            columns = {"features": self.body.size}
        else:
            self.encoder = Encoder(spec.sensors, network)
            columns = self.encoder.columns
        self.layers = nn.ModuleList(
            [TwinDense({**columns, "actions": spec.actions.continuous}, units)]
        )
        self.layers.extend(TwinDense(units, units) for _ in range(network.num_layers - 1))
        outputs = sum(spec.actions.branches) or 1
        xavier = math.sqrt(2 * units / (units + outputs))
        self.heads = nn.ModuleDict(
            {signal: TwinDense(units, outputs, xavier) for signal in settings.reward_signals}
        )

    def encode(self, normalized: Sequence[Tensor], memory: Tensor | None) -> Tensor:
        """Return the shared features, which do not depend on the action."""
        features: Tensor = (
            self.body(normalized, memory) if self.body else self.encoder(normalized)
        )[0]
        return features

    def forward(self, features: Tensor, continuous: Tensor) -> Tensor:
        """Return Q [twin, row, signal, discrete action or 1]. Actions are in the game's units."""
        x = torch.cat([features, continuous], 1).expand(2, -1, -1)
        for layer in self.layers:
            x = functional.silu(layer(x))
        return torch.stack([head(x) for head in self.heads.values()], 2)


class SoftActorCritic(Model):
    """A tanh-squashed policy, twin Q networks, and a target copy of those."""

    squash = "tanh"

    def __init__(self, spec: BehaviorSpec, settings: BehaviorSettings) -> None:
        super().__init__(spec, settings)
        self.q = TwinQ(spec, settings)
        self.target = copy.deepcopy(self.q).requires_grad_(False)
        if self.target.body and self.target.body.recurrent:
            self.target.body.recurrent.lstm.flatten_parameters()  # cuDNN wants them contiguous
        self._pairs: tuple[list[Tensor], list[Tensor]] = (
            list(self.target.parameters()),
            list(self.q.parameters()),
        )

    @torch.no_grad()
    def update_target(self, tau: float) -> None:
        """Move the target networks towards Q by Polyak averaging."""
        torch_compat.lerp_each(*self._pairs, tau)
