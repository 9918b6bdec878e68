"""SAC's model: the policy, two Q networks that run as one batched product, and any targets."""

import copy
import math
from collections.abc import Iterable, Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from playfleet.core.specs import BehaviorSpec
from playfleet.policy import torch_compat
from playfleet.policy.body import Body, Encoder, is_conditioned
from playfleet.policy.layers import CriticNorm, TwinDense
from playfleet.policy.models import Model
from playfleet.settings.behavior import BehaviorSettings, SACHyperparameters

WEIGHT_LENGTH = 0.7  # the L2 norm of the weights into each unit that has a batch norm


class TwinBatchNorm(nn.Module):
    """Batch normalization of [twin, unit, row], for each twin on its own, and then a ReLU."""

    MOMENTUM, EPSILON = 0.01, 1e-3

    mean: Tensor
    variance: Tensor

    def __init__(self, units: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.ones(2 * units))
        self.bias = nn.Parameter(torch.zeros(2 * units))
        self.register_buffer("mean", torch.zeros(2 * units))
        self.register_buffer("variance", torch.ones(2 * units))

    def forward(self, x: Tensor, training: bool) -> Tensor:
        """Normalize by the batch's moments and follow them if `training`, or else by those."""
        if not training:
            gain = self.weight * self.variance.rsqrt()
            offset = self.bias - self.mean * gain
            return torch.addcmul(offset.view(2, -1, 1), x, gain.view(2, -1, 1)).relu_()
        # One sample with a group for each unit is a batch norm, and that kernel is the faster.
        units, rows = len(self.weight), x.shape[2]
        normalized, mean, inverse_deviation = torch.native_group_norm(
            x.view(1, units, rows), self.weight, self.bias, 1, units, rows, units, self.EPSILON
        )
        self.mean.lerp_(mean.detach()[0], self.MOMENTUM)
        self.variance.lerp_(inverse_deviation.detach()[0].pow(-2), self.MOMENTUM)
        return normalized.relu_().view_as(x)


class TwinQ(nn.Module):
    """Two Q networks that share an encoder, or with an LSTM or goals a whole body."""

    def __init__(self, spec: BehaviorSpec, settings: BehaviorSettings, batch_norm: bool) -> None:
        super().__init__()
        network, units = settings.network_settings, settings.network_settings.hidden_units
        self.body: Body | None = None
        if network.memory or is_conditioned(spec.sensors, network):
            self.body = Body(spec.sensors, network, critic=True)
            columns = {"features": self.body.size}
        else:
            self.encoder = Encoder(spec.sensors, network)
            columns = self.encoder.columns
        self.layers = nn.ModuleList(
            [TwinDense({**columns, "actions": spec.actions.continuous}, units)]
        )
        self.layers.extend(TwinDense(units, units) for _ in range(network.num_layers - 1))
        self.norm = CriticNorm(units)
        self.batch_norms = nn.ModuleList(TwinBatchNorm(units) for _ in self.layers if batch_norm)
        outputs = sum(spec.actions.branches) or 1
        gain = 0.1 * math.sqrt(2 * units / (units + outputs))
        self.heads = nn.ModuleDict(
            {signal: TwinDense(units, outputs, gain) for signal in settings.reward_signals}
        )

    @torch.no_grad()
    def project_weights(self) -> None:
        """Give the weights of each unit before a batch norm a fixed length (Palenicek et al. 2025).

        The batch norm cancels their scale. Left alone they grow, and so learn ever more slowly.
        """
        for layer in self.layers if self.batch_norms else ():
            assert isinstance(layer, TwinDense)
            layer.weight.mul_(WEIGHT_LENGTH / layer.weight.norm(dim=2, keepdim=True))

    def encode(self, normalized: Sequence[Tensor], memory: Tensor | None) -> Tensor:
        """Return the shared features, which do not depend on the action."""
        features: Tensor = (
            self.body(normalized, memory) if self.body else self.encoder(normalized)
        )[0]
        return features

    def forward(self, features: Tensor, continuous: Tensor, training: bool = False) -> Tensor:
        """Return Q [twin, row, signal, discrete action or 1]. Actions are in the game's units.

        Batch norms use and follow the moments of these rows if `training`.
        """
        x = torch.cat([features, continuous], 1).expand(2, -1, -1)
        if not self.batch_norms:
            for layer in self.layers:
                x = functional.silu(self.norm(layer(x)))
            return torch.stack([head(x) for head in self.heads.values()], 2)
        x = x.mT  # so that each unit's values lie together
        for layer, norm in zip(self.layers, self.batch_norms, strict=True):
            x = norm(layer(x, rows_last=True), training)
        return torch.stack([head(x, rows_last=True).mT for head in self.heads.values()], 2)


class SoftActorCritic(Model):
    """A tanh-squashed policy, and twin Q networks with either a target copy or batch norms."""

    squash = "tanh"

    def __init__(self, spec: BehaviorSpec, settings: BehaviorSettings) -> None:
        super().__init__(spec, settings)
        config = settings.hyperparameters
        assert isinstance(config, SACHyperparameters)
        self.q = TwinQ(spec, settings, batch_norm=not config.target_networks)
        self.target: TwinQ | None = None
        if config.target_networks:
            self.target = copy.deepcopy(self.q).requires_grad_(False)
            if self.target.body and self.target.body.recurrent:
                self.target.body.recurrent.lstm.flatten_parameters()  # cuDNN wants them contiguous
            self._pairs: tuple[list[Tensor], list[Tensor]] = (
                list(self.target.parameters()),
                list(self.q.parameters()),
            )

    def value_head_parameters(self) -> Iterable[Tensor]:
        """Return the weights and biases of the Q heads, and of any targets."""
        return [p for critic in (self.q, self.target) if critic for p in critic.heads.parameters()]

    @torch.no_grad()
    def update_target(self, tau: float) -> None:
        """Move any target networks towards Q by Polyak averaging."""
        if self.target:
            torch_compat.lerp_each(*self._pairs, tau)
