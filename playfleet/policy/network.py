"""The policy: one definition for training, for acting and for every export."""

import math
from collections.abc import Sequence
from functools import cached_property

import torch
from torch import Tensor, nn

from playfleet.core.policy import ReferenceOutputs, Squash, Weights
from playfleet.core.specs import BehaviorSpec
from playfleet.policy import graph
from playfleet.policy.body import Body, memory_size
from playfleet.policy.distributions import Branches, Distribution, Gaussian, squash
from playfleet.policy.layers import Dense
from playfleet.policy.lowering import EXAMPLE_ROWS, LoweredGraph
from playfleet.policy.normalizer import Normalizer
from playfleet.settings.behavior import NetworkSettings

INITIAL_DEVIATION = 0.6  # of clipped actions, in the game's units, which run from -1 to 1

_REFERENCE_ROWS = 8


class Policy(nn.Module):
    """The actor network, from observations to an action distribution.

    With the "tanh" squash its deviation depends on the state; with "clip" it does not. It owns the
    normalizer, which callers apply once for both the policy and the critics.
    """

    def __init__(self, spec: BehaviorSpec, settings: NetworkSettings, squash: Squash) -> None:
        super().__init__()
        self.spec, self.settings, self.squash = spec, settings, squash
        self.normalizer = Normalizer(spec.sensors, settings.normalize)
        self.body = Body(spec.sensors, settings)
        size, actions = self.body.size, spec.actions
        if actions.continuous:
            self.mean = Dense(size, actions.continuous, gain=0.2)
            initial = math.log(INITIAL_DEVIATION * graph.CLIP_RANGE)
            self.log_std: Dense | nn.Parameter = (
                Dense(size, actions.continuous, gain=0.2)
                if squash == "tanh"
                else nn.Parameter(torch.full((1, actions.continuous), initial))
            )
        if actions.branches:
            self.logits = Dense(size, sum(actions.branches), gain=0.1)
            self.branches = Branches(actions.branches)

    @property
    def device(self) -> torch.device:
        """The device that holds the weights."""
        return next(self.parameters()).device

    def forward(
        self, normalized: Sequence[Tensor], memory: Tensor | None, action_mask: Tensor
    ) -> Distribution:
        """Return the action distribution for normalized observations."""
        return self.distribution(self.body(normalized, memory)[0], action_mask)

    def distribution(self, features: Tensor, action_mask: Tensor) -> Distribution:
        """Apply the action heads to the body's features."""
        actions = self.spec.actions
        return Distribution(
            self._gaussian(features) if actions.continuous else None,
            self.branches.categorical(self.logits(features), action_mask)
            if actions.branches
            else None,
        )

    def weights(self, version: int) -> Weights:
        """Serialize the current weights as an ONNX graph, for acting without torch."""
        return Weights(
            spec=self.spec,
            version=version,
            graph=self._lowered.serialize(),
            squash=self.squash,
            memory_size=memory_size(self.settings),
            deterministic=self.settings.deterministic,
        )

    @torch.no_grad()
    def reference_outputs(self) -> ReferenceOutputs:
        """Compute deterministic outputs for typical observations, to check an export against."""
        observations, memory = self._examples(_REFERENCE_ROWS)
        with torch.backends.cudnn.flags(enabled=False):  # its TF32 is too coarse to check against
            features, next_memory = self.body(self.normalizer(observations), memory)
        action_mask = memory.new_ones(
            _REFERENCE_ROWS, sum(self.spec.actions.branches), dtype=torch.bool
        )
        distribution, none = self.distribution(features, action_mask), memory[:, :0]
        gaussian, categorical = distribution.gaussian, distribution.categorical
        return ReferenceOutputs(
            observations=[values.numpy(force=True) for values in observations],
            memory=memory.numpy(force=True),
            continuous=(squash(gaussian.mean, self.squash) if gaussian else none).numpy(force=True),
            discrete=(categorical.table.argmax(2) if categorical else none.long()).numpy(
                force=True
            ),
            next_memory=next_memory.numpy(force=True),
        )

    def _gaussian(self, features: Tensor) -> Gaussian:
        if isinstance(self.log_std, Dense):
            return Gaussian(self.mean(features), self.log_std(features).clamp(-20, 2))
        return Gaussian(self.mean(features), self.log_std)

    @cached_property
    def _lowered(self) -> LoweredGraph:
        observations, memory = self._examples(EXAMPLE_ROWS)
        inputs = {graph.observation_name(i): values for i, values in enumerate(observations)}
        if self.settings.memory:
            inputs[graph.MEMORY] = memory
        return LoweredGraph(lambda: self._graph_outputs(observations, memory), inputs)

    def _graph_outputs(self, observations: Sequence[Tensor], memory: Tensor) -> dict[str, Tensor]:
        features, next_memory = self.body(self.normalizer(observations), memory)
        outputs: dict[str, Tensor] = {}
        if self.spec.actions.continuous:
            gaussian = self._gaussian(features)
            outputs |= {graph.MEAN: gaussian.mean, graph.LOG_STD: gaussian.log_std}
        if self.spec.actions.branches:
            outputs[graph.LOGITS] = self.logits(features)
        if self.settings.memory:
            outputs[graph.NEXT_MEMORY] = next_memory
        return outputs

    def _examples(self, rows: int) -> tuple[list[Tensor], Tensor]:
        generator = torch.Generator().manual_seed(0)

        def draw(*shape: int) -> Tensor:
            return torch.rand(rows, *shape, generator=generator, device="cpu").to(self.device)

        observations = [draw(*sensor.shape) for sensor in self.spec.sensors]
        for values in observations:
            if values.ndim == 3:
                values[::2, -1] = 0  # an absent entity
        return self.normalizer.invert(observations), draw(memory_size(self.settings)) - 0.5
