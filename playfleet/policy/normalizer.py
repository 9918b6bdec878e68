"""Running standardisation of vector observations."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from playfleet.core.specs import SensorSpec
from playfleet.policy.layers import as_floats

LIMIT = 5.0
_ROWS_AT_ONCE = 1024  # so that their float64 copies stay in a CPU's cache
_GPU_VALUES_AT_ONCE = 1 << 22


class Moments(nn.Module):
    """One sensor's mean and deviation. In int64 and float64 they still move after 10^12 rows."""

    count: Tensor
    mean: Tensor
    squares: Tensor  # the sum of squared deviations
    center: Tensor  # this and `deviation` are the float32 forms that networks use
    deviation: Tensor

    def __init__(self, size: int) -> None:
        super().__init__()
        self.register_buffer("count", torch.ones((), dtype=torch.int64))
        self.register_buffer("mean", torch.zeros(size, dtype=torch.float64))
        self.register_buffer("squares", torch.ones(size, dtype=torch.float64))
        self.register_buffer("center", torch.zeros(size))
        self.register_buffer("deviation", torch.ones(size))

    def forward(self, x: Tensor) -> Tensor:
        return ((as_floats(x) - self.center) / self.deviation).clamp(-LIMIT, LIMIT)

    def update(self, rows: Tensor) -> None:
        """Merge in a batch (Chan et al. 1979)."""
        rows = as_floats(rows).double()
        before = rows - self.mean
        self.count += len(rows)
        self.mean += before.sum(0) / self.count
        self.squares += (before * (rows - self.mean)).sum(0)
        self.refresh()

    def refresh(self) -> None:
        # A variance beyond float32 becomes infinite here on purpose. The update is then undone,
        # where otherwise one absurd row would flatten that feature for the rest of the run.
        self.center.copy_(self.mean)
        self.deviation.copy_((self.squares / self.count).float().sqrt())


class Normalizer(nn.Module):
    """Standardises every vector sensor if it is enabled, and hands the rest on as they are."""

    def __init__(self, sensors: Sequence[SensorSpec], enabled: bool) -> None:
        super().__init__()
        self._moments = {
            index: Moments(sensor.shape[0])
            for index, sensor in enumerate(sensors)
            if enabled and len(sensor.shape) == 1
        }
        self.sensors = nn.ModuleDict({str(i): moments for i, moments in self._moments.items()})

    def forward(self, observations: Sequence[Tensor]) -> list[Tensor]:
        return [
            self._moments[index](values) if index in self._moments else values
            for index, values in enumerate(observations)
        ]

    def update(self, observations: Sequence[Tensor]) -> None:
        for index, moments in self._moments.items():
            more = 0 if moments.mean.is_cpu else _GPU_VALUES_AT_ONCE // max(len(moments.mean), 1)
            for rows in observations[index].split(max(_ROWS_AT_ONCE, more)):
                moments.update(rows)

    def invert(self, normalized: Sequence[Tensor]) -> list[Tensor]:
        """The raw observations that would give these."""
        raw = list(normalized)
        for index, moments in self._moments.items():
            raw[index] = raw[index] * moments.deviation + moments.center
        return raw
