"""Speeds up a CPU's large matrix products, with spare cores and with oneDNN.

PyTorch's usual library, MKL, takes over twice as long for them on an AMD EPYC. The one switch
that PyTorch has for oneDNN also permits rounding to bfloat16, which only some processors then do.
On those it stays off.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

import torch

from playfleet.learning.threads import Threads
from playfleet.settings.behavior import BehaviorSettings

LEAST_WORK = 1 << 22  # multiplications in one layer; below it, each call's overhead outweighs this


@contextmanager
def quick_products(
    device: str, settings: BehaviorSettings, threads: Threads | None
) -> Iterator[None]:
    work = settings.hyperparameters.batch_size * settings.network_settings.hidden_units**2
    if device != "cpu" or work < LEAST_WORK:
        yield
        return
    count = threads.affordable() if threads else torch.get_num_threads()
    with _switched(_exact(), count):
        yield


@contextmanager
def _switched(to_onednn: bool, threads: int) -> Iterator[None]:
    precision, usual = torch.get_float32_matmul_precision(), torch.get_num_threads()
    torch.set_float32_matmul_precision("medium" if to_onednn else precision)
    torch.set_num_threads(threads)
    try:
        yield
    finally:
        torch.set_float32_matmul_precision(precision)
        torch.set_num_threads(usual)


@cache
def _exact() -> bool:
    fine = torch.full((256, 256), 1 + 2**-14)  # which any shorter float rounds to 1
    with _switched(to_onednn=True, threads=1):
        return bool((fine @ torch.ones_like(fine) == 256 + 2**-6).all())
