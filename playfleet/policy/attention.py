"""Self-attention over a varying number of entities (Baker et al. 2020)."""

import math
from collections.abc import Mapping

import torch
from torch import Tensor, nn

from playfleet.policy.layers import Dense, layer_norm, width

HEADS = 4


def embedding(inputs: int | Mapping[str, int], size: int) -> Dense:
    """Make a layer with T-Fixup's initialization (Huang et al. 2020), which ignores the fan-in."""
    return Dense(inputs, size, gain=math.sqrt(0.125 / size * width(inputs)))


def absent_entities(entities: Tensor) -> Tensor:
    """Return a mask [row, entity] that is 1 where a game has padded its list with zeros."""
    return ((entities * entities).sum(2) < 0.01).float()


class AttentionPool(nn.Module):
    """One residual block of self-attention, then the mean over the entities that are present."""

    def __init__(self, size: int) -> None:
        super().__init__()
        inner = HEADS * max(size // HEADS, 1)
        self.query, self.key, self.value = (embedding(size, inner) for _ in range(3))
        self.out = embedding(inner, size)

    def forward(self, entities: Tensor, absent: Tensor) -> Tensor:
        """Pool entities [row, entity, size] into [row, size], except the `absent` [row, entity]."""
        count, inner = entities.shape[1], self.out.in_features
        entities = layer_norm(entities)
        query, key, value = (
            layer(entities).reshape(-1, count, HEADS, inner // HEADS).transpose(1, 2)
            for layer in (self.query, self.key, self.value)
        )
        # Scaling between the key's two transposes keeps importers from merging them into one
        # that Barracuda cannot run.
        scores = torch.matmul(query, (key / math.sqrt(inner)).transpose(2, 3))
        attention = (scores - absent.reshape(-1, 1, 1, count) * 1e6).softmax(3)
        attended = torch.matmul(attention, value).transpose(1, 2).reshape(-1, count, inner)
        entities = layer_norm(self.out(attended) + entities)
        present = (1 - absent).reshape(-1, count, 1)
        return (entities * present).sum(1) / (present.sum(1) + 1e-7)
