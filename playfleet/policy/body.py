"""From normalized observations to features: the part that every network has."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from playfleet.core.specs import SensorSpec
from playfleet.policy.attention import AttentionPool, absent_entities, embedding
from playfleet.policy.images import ImageEncoder
from playfleet.policy.layers import CriticNorm, Dense, HyperDense, Recurrent, as_floats, join, width
from playfleet.settings.behavior import NetworkSettings

ENTITY_SIZE = 128


class Encoder(nn.Module):
    """Concatenates vectors and encoded images in sensor order, and then all entities pooled."""

    def __init__(self, sensors: Sequence[SensorSpec], settings: NetworkSettings) -> None:
        super().__init__()
        self.sensors = nn.ModuleDict()
        self.columns: dict[str, int] = {}  # label -> width, as Dense takes them
        self.goal_columns: dict[str, int] = {}
        self._lists = [i for i, sensor in enumerate(sensors) if len(sensor.shape) == 2]
        self._images = {i for i, sensor in enumerate(sensors) if len(sensor.shape) == 3}
        self._fixed = [i for i in range(len(sensors)) if i not in self._lists]
        self._goals = [i for i in self._fixed if sensors[i].goal]

        for index in self._fixed:
            size = sensors[index].shape[0]
            if index in self._images:
                size = settings.hidden_units
                self.sensors[str(index)] = ImageEncoder(
                    sensors[index], settings.vis_encode_type, size
                )
            self.columns[f"sensors.{index}"] = size
            if index in self._goals:
                self.goal_columns[f"sensors.{index}"] = size

        if self._lists:
            own = {"own": ENTITY_SIZE} if width(self.columns) else {}
            self.own = embedding(self.columns, ENTITY_SIZE) if own else None
            for index in self._lists:
                inputs = {**own, "entity": sensors[index].shape[1]}
                self.sensors[str(index)] = embedding(inputs, ENTITY_SIZE)
            self.attention = AttentionPool(ENTITY_SIZE)
            self.columns["entities"] = ENTITY_SIZE

    def forward(self, observations: Sequence[Tensor]) -> tuple[Tensor, list[Tensor]]:
        """Return the whole encoding, and the parts of it that are goals."""
        floats = [as_floats(values) for values in observations]
        parts = {
            i: self.sensors[str(i)](floats[i]) if i in self._images else floats[i]
            for i in self._fixed
        }
        encodings = list(parts.values())
        if self._lists:
            encodings.append(self._pool(floats, encodings))
        return join(encodings), [parts[index] for index in self._goals]

    def _pool(self, observations: Sequence[Tensor], fixed: Sequence[Tensor]) -> Tensor:
        lists = [observations[index] for index in self._lists]
        absent = join([absent_entities(entities) for entities in lists])
        if self.own is not None:
            own = functional.silu(self.own(join(fixed))).reshape(-1, 1, ENTITY_SIZE)
            lists = [torch.cat([join([own] * e.shape[1]), e], 2) for e in lists]
        embedded = [
            functional.silu(self.sensors[str(index)](entities))
            for index, entities in zip(self._lists, lists, strict=True)
        ]
        pooled: Tensor = self.attention(join(embedded), absent)
        return pooled


class Body(nn.Module):
    """The encoder, dense layers, and an optional LSTM. A goal generates the last dense layer."""

    def __init__(
        self, sensors: Sequence[SensorSpec], settings: NetworkSettings, critic: bool = False
    ) -> None:
        super().__init__()
        self.encoder = Encoder(sensors, settings)
        self.norm = CriticNorm(settings.hidden_units) if critic else nn.Identity()
        units = settings.hidden_units
        inputs: list[int | dict[str, int]] = [self.encoder.columns]
        inputs += [units] * (settings.num_layers - 1)
        self.hyper = None
        if is_conditioned(sensors, settings):
            self.hyper = HyperDense(width(inputs.pop()), units, self.encoder.goal_columns)
        self.layers = nn.ModuleList(Dense(size, units) for size in inputs)
        self.recurrent = Recurrent(units, memory_size(settings)) if settings.memory else None
        self.size = self.recurrent.size if self.recurrent else units

    def forward(
        self, observations: Sequence[Tensor], memory: Tensor | None = None
    ) -> tuple[Tensor, Tensor | None]:
        """Return features [row, size], and the memory after each sequence.

        With an LSTM the rows are equally long sequences end to end, and `memory` has one row for
        each: the state before it.
        """
        x, goals = self.encoder(observations)
        for layer in self.layers:
            x = functional.silu(self.norm(layer(x)))
        if self.hyper is not None:
            x = functional.silu(self.hyper(x, join(goals)))
        if self.recurrent is not None:
            x, memory = self.recurrent(x, memory)
        return x, memory


def is_conditioned(sensors: Sequence[SensorSpec], settings: NetworkSettings) -> bool:
    """Return whether a hypernetwork generates the last layer from goal sensors."""
    has_goal = any(sensor.goal and len(sensor.shape) != 2 for sensor in sensors)
    return has_goal and settings.goal_conditioning_type == "hyper"


def memory_size(settings: NetworkSettings) -> int:
    """Return the width of the LSTM's state, or 0 without one."""
    return settings.memory.memory_size if settings.memory else 0


def sequence_length(settings: NetworkSettings) -> int:
    """Return the steps in a training sequence, which is 1 without an LSTM."""
    return settings.memory.sequence_length if settings.memory else 1
