"""The encoders of cameras and grids, one for each `vis_encode_type`."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from playfleet.core.errors import PlayfleetError
from playfleet.core.specs import SensorSpec
from playfleet.policy.layers import Dense

MIN_SIDE = {"simple": 20, "nature_cnn": 36, "resnet": 15, "match3": 5, "fully_connected": 1}

_CONVOLUTIONS = {  # filters, kernel, stride
    "simple": [(16, 8, 4), (32, 4, 2)],
    "nature_cnn": [(32, 8, 4), (64, 4, 2), (64, 3, 1)],
    "match3": [(35, 3, 1), (144, 3, 1)],
    "fully_connected": [],
}


class ImageEncoder(nn.Module):
    """Encodes images [row, channel, height, width] by convolutions and one dense layer."""

    def __init__(self, sensor: SensorSpec, kind: str, outputs: int) -> None:
        super().__init__()
        _check_size(sensor, kind)
        channels = sensor.shape[0]
        self.convolutions = _resnet(channels) if kind == "resnet" else _plain(channels, kind)
        self.dense = Dense(self.convolutions(torch.zeros(1, *sensor.shape)).numel(), outputs, 1.41)
        self.activation = nn.ReLU() if kind == "resnet" else nn.LeakyReLU()

    def forward(self, images: Tensor) -> Tensor:
        """Return the encoding [row, outputs] of float images."""
        features = self.convolutions(images).reshape(-1, self.dense.in_features)
        encoding: Tensor = self.activation(self.dense(features))
        return encoding


class _Residual(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.first = nn.Conv2d(channels, channels, 3, padding=1)
        self.second = nn.Conv2d(channels, channels, 3, padding=1)

    def forward(self, x: Tensor) -> Tensor:
        change: Tensor = self.second(functional.silu(self.first(functional.silu(x))))
        return x + change


def _plain(channels: int, kind: str) -> nn.Sequential:
    layers = nn.Sequential()
    for filters, kernel, stride in _CONVOLUTIONS[kind]:
        layers.extend([nn.Conv2d(channels, filters, kernel, stride), nn.LeakyReLU()])
        channels = filters
    return layers


def _resnet(channels: int) -> nn.Sequential:
    """IMPALA's network (Espeholt et al. 2018)."""
    layers = nn.Sequential()
    for filters in (16, 32, 32):
        layers.extend([nn.Conv2d(channels, filters, 3, padding=1), nn.MaxPool2d(3, 2)])
        layers.extend([_Residual(filters), _Residual(filters)])
        channels = filters
    return layers.append(nn.SiLU())


def _check_size(sensor: SensorSpec, kind: str) -> None:
    _, height, width = sensor.shape
    if min(height, width) < MIN_SIDE[kind]:
        fitting = [name for name, side in MIN_SIDE.items() if side <= min(height, width)]
        raise PlayfleetError(
            f"The sensor '{sensor.name}' is {width}x{height}, and vis_encode_type '{kind}' needs "
            f"{MIN_SIDE[kind]} on each side. Enlarge it, or use one of: {', '.join(fitting)}."
        )
