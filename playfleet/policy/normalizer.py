"""Running standardization of vector observations."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from playfleet.core.specs import SensorSpec
from playfleet.policy.layers import as_floats

LIMIT = 5.0
_ROW_CHUNK = 1024  # so that their float64 copies stay in a CPU's cache
_GPU_VALUE_CHUNK = 1 << 22


class Moments(nn.Module):
    """One sensor's running mean and deviation. In int64 and float64 they move after 10^12 rows."""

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
        """Standardize, and clip to LIMIT deviations."""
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
        """Recompute the float32 `center` and `deviation` from the running sums."""
        # A variance beyond float32 becomes infinite here on purpose. The update is then undone,
        # where otherwise one outlier would flatten that feature for the rest of the run.
        self.center.copy_(self.mean)
        self.deviation.copy_((self.squares / self.count).float().sqrt())


class Normalizer(nn.Module):
    """Standardizes every vector sensor if it is enabled, and passes the others through."""

    def __init__(self, sensors: Sequence[SensorSpec], enabled: bool) -> None:
        super().__init__()
        self._moments = {
            index: Moments(sensor.shape[0])
            for index, sensor in enumerate(sensors)
            if enabled and len(sensor.shape) == 1
        }
        self.sensors = nn.ModuleDict({str(i): moments for i, moments in self._moments.items()})

    def forward(self, observations: Sequence[Tensor]) -> list[Tensor]:
        """Return the observations with each vector sensor standardized."""
        return [
            self._moments[index](values) if index in self._moments else values
            for index, values in enumerate(observations)
        ]

    def update(self, observations: Sequence[Tensor]) -> None:
        """Add raw observations to the running moments."""
        for index, moments in self._moments.items():
            more = 0 if moments.mean.is_cpu else _GPU_VALUE_CHUNK // max(len(moments.mean), 1)
            for rows in observations[index].split(max(_ROW_CHUNK, more)):
                moments.update(rows)

    def invert(self, normalized: Sequence[Tensor]) -> list[Tensor]:
        """Return the raw observations that would normalize to these."""
        raw = list(normalized)
        for index, moments in self._moments.items():
            raw[index] = raw[index] * moments.deviation + moments.center
        return raw
