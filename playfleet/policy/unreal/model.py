"""A game's four networks, in the form that our PPO trains.

The sensors are the observation vector and the action modifiers. `continuous` holds the whole
action vector, choices included.
"""

import json
from collections.abc import Iterable, Sequence

import numpy as np
import torch
from torch import Tensor, nn

from playfleet.core.arrays import Floats
from playfleet.core.errors import PlayfleetError
from playfleet.core.fragment import Batch
from playfleet.core.policy import ReferenceOutputs, Weights
from playfleet.core.specs import BehaviorSpec
from playfleet.policy.normalizer import Normalizer
from playfleet.policy.unreal import snapshot
from playfleet.policy.unreal.actions import Heads
from playfleet.policy.unreal.distribution import ActionSpace, UnrealDistribution
from playfleet.policy.unreal.layers import Node
from playfleet.policy.unreal.recurrence import Recurrence
from playfleet.settings.behavior import BehaviorSettings

_ROW_CHUNK = 2048


class Networks(nn.Module):
    """The policy, critic, encoder and decoder, parsed from their concatenated snapshots."""

    def __init__(self, joined: bytes) -> None:
        super().__init__()
        self._snapshots = list(snapshot.split(joined))
        self.parsed = [snapshot.parse(each) for each in self._snapshots]
        self.policy, self.critic, self.encoder, self.decoder = (
            Node(network.root, each)
            for network, each in zip(self.parsed, self._snapshots, strict=True)
        )
        self.memory_size = self.parsed[0].inputs - self.parsed[2].outputs
        self._recurrence = Recurrence(self.policy, self.memory_size)

    def unroll(self, encoded: Tensor, memory: Tensor | None) -> tuple[Tensor, Tensor]:
        """Run the policy and decoder. Returns distribution parameters, and each row's memory.

        The rows are equally long sequences end to end. `memory` is the state before each sequence,
        and the result has the state before each row.
        """
        if memory is None or not self.memory_size:
            return self.decoder(self.policy(encoded)), encoded[:, :0]
        actions, memories = self._recurrence.unroll(encoded, memory)
        return self.decoder(actions), memories

    def memories(self, encoded: Tensor, memory: Tensor | None) -> Tensor:
        """Return `unroll`'s memories alone."""
        if memory is None or not self.memory_size:
            return encoded[:, :0]
        return self._recurrence.memories(encoded, memory)

    def to_bytes(self) -> bytes:
        """Return the four snapshots with the current weights, concatenated."""
        copies = [bytearray(each) for each in self._snapshots]
        nodes = self.policy, self.critic, self.encoder, self.decoder
        for node, copy in zip(nodes, copies, strict=True):
            node.write(copy)
        return b"".join(copies)


class UnrealPolicy(nn.Module):
    """The game's networks, with the methods of a `Policy` and of an `ExternalPolicy`."""

    squash = "clip"  # only reward signals would use it; the engine takes samples as they are

    def __init__(self, spec: BehaviorSpec, settings: BehaviorSettings) -> None:
        super().__init__()
        assert spec.own
        self.spec, self.settings = spec, settings.network_settings
        self.normalizer = Normalizer(spec.sensors, enabled=False)
        self.networks = Networks(spec.own.networks)
        self.actions = ActionSpace(Heads.of(json.loads(spec.layout)))

    @property
    def device(self) -> torch.device:
        """The device that holds the weights."""
        return next(self.parameters()).device

    def forward(
        self, observations: Sequence[Tensor], memory: Tensor | None, _action_mask: Tensor
    ) -> UnrealDistribution:
        """Return the action distribution. Action masks come in the second observation."""
        parameters, _ = self.networks.unroll(self.networks.encoder(observations[0]), memory)
        distribution: UnrealDistribution = self.actions(parameters, observations[1])
        return distribution

    @torch.no_grad()
    def log_probs(self, batch: Batch) -> Floats:
        """Compute log-probabilities [step, head] under the weights that played the batch.

        Each row starts from its recorded memory, just as it did in the engine.
        """
        with torch.device(self.device):
            played, steps, parts = Networks(batch.played_with), batch.steps, []
        for start in range(0, len(steps), _ROW_CHUNK):
            observations, modifiers, memory, actions = (
                torch.tensor(column[start : start + _ROW_CHUNK], device=self.device)
                for column in (*steps.observations, steps.memory, steps.continuous)
            )
            parameters, _ = played.unroll(played.encoder(observations), memory)
            parts.append(self.actions(parameters, modifiers).log_probs(actions))
        return torch.cat(parts).numpy(force=True)

    def load(self, networks: bytes, source: str) -> None:
        """Load weights from snapshots. Raises PlayfleetError if their layers differ."""
        loaded = Networks(networks)
        for role, ours, theirs in zip(
            snapshot.ROLES, self.networks.parsed, loaded.parsed, strict=True
        ):
            if ours != theirs:
                raise PlayfleetError(
                    f"{self.spec.name}: the {role} in {source} ({theirs.inputs} inputs, "
                    f"{theirs.outputs} outputs) has other layers than the game's ({ours.inputs} "
                    f"inputs, {ours.outputs} outputs). Use snapshots of this game as it is now."
                )
        self.networks.load_state_dict(loaded.state_dict(), strict=False)

    def weights(self, version: int) -> Weights:
        """Serialize the current weights in the engine's own format."""
        networks = self.networks
        return Weights(self.spec, version, networks.to_bytes(), "clip", networks.memory_size, False)

    def reference_outputs(self) -> ReferenceOutputs:
        """Return empty outputs, since the model files are these weights and need no check."""
        nothing = np.zeros((0, 0), np.float32)
        return ReferenceOutputs([], nothing, nothing, nothing.astype(np.int64), nothing)


class UnrealModel(nn.Module):
    """The game's networks as an actor-critic.

    The critic reads the encoding and the memory, but no gradient flows back into them.
    """

    normalized_critics = False  # the game defines the critic, and reads it in its own units

    def __init__(self, spec: BehaviorSpec, settings: BehaviorSettings) -> None:
        super().__init__()
        assert spec.own
        self.policy = UnrealPolicy(spec, settings)
        self.critic_learning_rate_scale = spec.own.critic_pace

    def separate_critic_parameters(self) -> Iterable[Tensor]:
        """Return the critic's parameters, since the game gives it a learning rate of its own."""
        return self.policy.networks.critic.parameters()

    def forward(
        self,
        observations: Sequence[Tensor],
        memory: Tensor | None,
        _action_mask: Tensor | None = None,
    ) -> tuple[UnrealDistribution, Tensor]:
        """Return the action distribution, and values [row, 1]."""
        networks = self.policy.networks
        encoded = networks.encoder(observations[0])
        parameters, memories = networks.unroll(encoded, memory)
        values = networks.critic(torch.cat([encoded, memories], 1).detach())
        return self.policy.actions(parameters, observations[1]), values

    def values(self, observations: Sequence[Tensor], memory: Tensor | None) -> Tensor:
        """Return values [row, 1] alone."""
        networks = self.policy.networks
        encoded = networks.encoder(observations[0])
        values: Tensor = networks.critic(
            torch.cat([encoded, networks.memories(encoded, memory)], 1)
        )
        return values
