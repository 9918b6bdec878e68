"""Speeds up a CPU's large matrix products, with spare cores and with oneDNN.

PyTorch's usual library, MKL, takes over twice as long for them on an AMD EPYC. The one switch
that PyTorch has for oneDNN also permits rounding to bfloat16, which only some processors then do.
On those it stays off.
"""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from functools import cache

import torch

from playfleet.learning.backend.threads import Threads
from playfleet.settings.behavior import BehaviorSettings

LEAST_WORK = 1 << 22  # multiplications in one layer; below it, each call's overhead outweighs this


class CpuMatmul:
    def __init__(self, device: str, threads: Threads | None) -> None:
        self._device, self._threads = device, threads
        self._large = False

    @contextmanager
    def quick(self, settings: BehaviorSettings) -> Iterator[None]:
        work = settings.hyperparameters.batch_size * settings.network_settings.hidden_units**2
        self._large = self._device == "cpu" and work >= LEAST_WORK
        try:
            with _switched(_exact()) if self._large else nullcontext():
                self.follow_load()
                yield
        finally:
            self._large = False

    def follow_load(self) -> None:
        """Between gradient steps: the games fill their buffer early in an update, and then rest."""
        if self._large and self._threads:
            _use(self._threads.affordable())


@contextmanager
def _switched(to_onednn: bool) -> Iterator[None]:
    """It also puts the number of threads back."""
    precision, usual = torch.get_float32_matmul_precision(), torch.get_num_threads()
    torch.set_float32_matmul_precision("medium" if to_onednn else precision)
    try:
        yield
    finally:
        torch.set_float32_matmul_precision(precision)
        _use(usual)


def _use(threads: int) -> None:
    if threads != torch.get_num_threads():  # setting it empties oneDNN's caches
        torch.set_num_threads(threads)


@cache
def _exact() -> bool:
    fine = torch.full((256, 256), 1 + 2**-14)  # which any shorter float rounds to 1
    with _switched(to_onednn=True):
        _use(1)
        return bool((fine @ torch.ones_like(fine) == 256 + 2**-6).all())
