"""Speeds up a CPU's large matrix products, with spare cores and with oneDNN.

PyTorch's usual library, MKL, takes over twice as long for them on an AMD EPYC, but is the faster
on Intel's own processors. The one switch that PyTorch has for oneDNN also permits rounding to
bfloat16, which only some processors then do. On those it stays off.
"""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from functools import cache

import torch

from playfleet.core.specs import SensorSpec
from playfleet.learning.backend.threads import ThreadBudget
from playfleet.policy import torch_compat
from playfleet.settings.behavior import BehaviorSettings

MIN_WORK = 1 << 22  # multiplications in one layer; below it, each call's overhead outweighs this
_WORK_PER_VALUE = 64  # of an image, in the default encoder's first convolution


class CpuMatmul:
    """Turns on oneDNN and extra threads during updates whose matrices are large enough."""

    def __init__(self, device: str, threads: ThreadBudget | None) -> None:
        self._device, self._threads = device, threads
        self._large = False

    @contextmanager
    def accelerated(
        self, settings: BehaviorSettings, sensors: Sequence[SensorSpec]
    ) -> Iterator[None]:
        """Speed up the products within this context, and restore torch's settings after it."""
        images = (_WORK_PER_VALUE * math.prod(s.shape) for s in sensors if len(s.shape) == 3)
        widest_layer = max([settings.network_settings.hidden_units**2, *images])
        work = settings.hyperparameters.batch_size * widest_layer
        self._large = self._device == "cpu" and work >= MIN_WORK
        try:
            with _matmul_backend(_prefers_onednn()) if self._large else nullcontext():
                self.follow_load()
                yield
        finally:
            self._large = False

    def follow_load(self) -> None:
        """Set the thread count to the cores that are idle now. Call it between gradient steps.

        The games fill the next buffer early in an update, and then leave their cores idle.
        """
        if self._large and self._threads:
            _set_threads(self._threads.available())


@contextmanager
def _matmul_backend(to_onednn: bool) -> Iterator[None]:
    """Switch to oneDNN if asked. On exit, restore the backend and the number of threads."""
    precision, threads = torch.get_float32_matmul_precision(), torch.get_num_threads()
    torch.set_float32_matmul_precision("medium" if to_onednn else precision)
    try:
        yield
    finally:
        torch.set_float32_matmul_precision(precision)
        _set_threads(threads)


def _set_threads(threads: int) -> None:
    if threads != torch.get_num_threads():  # setting it empties oneDNN's caches
        torch.set_num_threads(threads)


@cache
def _prefers_onednn() -> bool:
    return "Intel" not in torch_compat.processor_name() and _onednn_is_exact()


def _onednn_is_exact() -> bool:
    fine = torch.full((256, 256), 1 + 2**-14)  # which any shorter float rounds to 1
    with _matmul_backend(to_onednn=True):
        _set_threads(1)
        return bool((fine @ torch.ones_like(fine) == 256 + 2**-6).all())
